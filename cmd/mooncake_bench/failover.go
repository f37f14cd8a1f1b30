package main

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/bench"
)

func failoverCommand() *cli.Command {
	return &cli.Command{
		Name:  "failover",
		Usage: "measure how long calls pause when a group of three masters loses its leader",
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "rounds", Value: 5, Usage: "how often to kill, to freeze and to terminate the leader"},
			jsonFlag(),
		},
		Action: failover,
	}
}

func failover(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("unexpected word %q; failover takes only --rounds and --json", c.Args().First())
	}
	logger, err := bench.NewLogger()
	if err != nil {
		return err
	}
	progress := newProgress(os.Stderr)
	report, err := bench.Failover(c.Context, bench.FailoverConfig{Rounds: c.Int("rounds"), Progress: progress.show, Logger: logger})
	progress.clear()
	return conclude(c, report, err)
}
