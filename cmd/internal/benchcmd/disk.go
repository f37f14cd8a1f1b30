package benchcmd

import (
	"log/slog"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/bench"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

func diskCommand() *cli.Command {
	cfg := bench.DiskConfig{Memory: 256 << 20, Shape: bench.Shape{Size: 1 << 20, Slices: 1, Batch: 32, Threads: 1}}
	return &cli.Command{
		Name:  "disk",
		Usage: "put ten times a holder's memory, and measure its disk tier beside the disk's own rates",
		Flags: []cli.Flag{
			cliflag.Text("dir", "`FOLDER` on the disk to measure (default: TMPDIR)", &cfg.Dir),
			cliflag.Size("memory", "`SIZE` of the holder's segment", &cfg.Memory),
			cliflag.Size("size", "bytes in a value", &cfg.Shape.Size),
			cliflag.Int("batch", "keys in a call", &cfg.Shape.Batch),
			jsonFlag(),
		},
		Action: measuring(func(c *cli.Context, show showFunc, log *slog.Logger) (report, error) {
			cfg.Progress, cfg.Logger = show, log
			return bench.Disk(c.Context, cfg)
		}),
	}
}
