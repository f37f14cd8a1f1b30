package benchcmd

import (
	"log/slog"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/bench"
)

func failoverCommand() *cli.Command {
	return &cli.Command{
		Name:  "failover",
		Usage: "measure how long calls pause when a group of three masters loses its leader",
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "rounds", Value: 5, Usage: "how often to kill, to freeze and to terminate the leader"},
			&cli.IntFlag{Name: "clients", Usage: "how many idle clients look for the next leader too"},
			jsonFlag(),
		},
		Action: measuring(func(c *cli.Context, show showFunc, log *slog.Logger) (report, error) {
			return bench.Failover(c.Context, bench.FailoverConfig{Rounds: c.Int("rounds"), Clients: c.Int("clients"), Progress: show, Logger: log})
		}),
	}
}
