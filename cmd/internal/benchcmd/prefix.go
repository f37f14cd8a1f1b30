package benchcmd

import (
	"log/slog"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/bench"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

func prefixCommand() *cli.Command {
	cfg := bench.PrefixConfig{Ranks: 4, Blocks: 1000, Conversations: 200, Turns: 6000}
	return &cli.Command{
		Name:  "prefix",
		Usage: "measure how much of the cached conversations stays usable when one of eight hosts is lost",
		Flags: []cli.Flag{
			cliflag.Int("ranks", "in each engine", &cfg.Ranks),
			cliflag.Int("blocks", "that a host has room for, each of one value for each rank", &cfg.Blocks),
			cliflag.Int("conversations", "under way at a time", &cfg.Conversations),
			cliflag.Int("turns", "of all conversations together", &cfg.Turns),
			jsonFlag(),
		},
		Action: measuring(func(c *cli.Context, show showFunc, log *slog.Logger) (report, error) {
			cfg.Progress, cfg.Logger = show, log
			return bench.Prefix(c.Context, cfg)
		}),
	}
}
