package benchcmd

import (
	"log/slog"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/bench"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

func crowdCommand() *cli.Command {
	cfg := bench.CrowdConfig{Clients: 1000, Holders: 256, Duration: 5 * time.Second}
	return &cli.Command{
		Name:  "crowd",
		Usage: "measure what many clients and holders cost a master",
		Flags: []cli.Flag{
			cliflag.Int("clients", "members without a segment", &cfg.Clients),
			cliflag.Int("holders", "members with one", &cfg.Holders),
			cliflag.Duration("duration", "`TIME` to watch them idle, and for a twentieth of the holders to restart", time.Second, &cfg.Duration),
			jsonFlag(),
		},
		Action: measuring(func(c *cli.Context, show showFunc, _ *slog.Logger) (report, error) {
			cfg.Progress = show
			return bench.Crowd(c.Context, cfg)
		}),
	}
}
