package benchcmd

import (
	"log/slog"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/bench"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

func metaCommand() *cli.Command {
	cfg := bench.MetaConfig{Keys: 1_000_000, Batch: 1024, Threads: 2, Members: 1, Duration: 10 * time.Second}
	return &cli.Command{
		Name:  "meta",
		Usage: "measure a master with many keys: puts, lookups, memory, and waits behind its large jobs",
		Flags: []cli.Flag{
			cliflag.Int("keys", "how many the pool holds", &cfg.Keys),
			cliflag.Int("batch", "keys in a call", &cfg.Batch),
			cliflag.Int("threads", "calls in flight", &cfg.Threads),
			cliflag.Int("masters", "how many masters to start; 3 measures a group", &cfg.Members),
			cliflag.Duration("duration", "`TIME` to spend on puts, and again on lookups", time.Second, &cfg.Duration),
			cliflag.Switch("events", "also time calls during a snapshot, a regex removal, a holder's expiry and a kill -9", &cfg.Events),
			jsonFlag(),
		},
		Action: measuring(func(c *cli.Context, show showFunc, log *slog.Logger) (report, error) {
			cfg.Progress, cfg.Logger = show, log
			return bench.Meta(c.Context, cfg)
		}),
	}
}
