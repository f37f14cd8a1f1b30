// Command mooncakectl inspects and changes a running cluster.
package main

import (
	"errors"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/cliflag"
	"github.com/mooncake/mooncake/internal/logging"
)

func main() {
	config := client.Config{Masters: []string{"127.0.0.1:50051"}, Timeout: 10 * time.Second}
	masters := cliflag.List("master_server_address", "the master, or members of its group", &config.Masters)
	action := func(run func(*cli.Context, client.Config) error) cli.ActionFunc {
		return func(c *cli.Context) (err error) {
			config.Logger, err = logging.New(os.Stderr, os.LookupEnv)
			if err := errors.Join(err, config.ReadEnv(os.LookupEnv)); err != nil {
				return err
			}
			return run(c, config)
		}
	}
	cliflag.Main(&cli.App{
		Name:  "mooncakectl",
		Usage: "inspect and change a running KV-cache store",
		Commands: []*cli.Command{{
			Name:   "members",
			Usage:  "list the masters, or remove one from the group",
			Flags:  []cli.Flag{masters, &cli.StringFlag{Name: "remove", Usage: "take the member at this `HOST:PORT` out of the group"}},
			Action: action(members),
		}, {
			Name:      "drain",
			Usage:     "move a segment's values to other holders, and unmount it",
			ArgsUsage: "SEGMENT",
			Flags:     []cli.Flag{masters},
			Action:    action(drain),
		}},
	})
}
