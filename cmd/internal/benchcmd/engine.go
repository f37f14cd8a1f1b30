package benchcmd

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/bench"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

func engineCommand() *cli.Command {
	o := options{Config: bench.DefaultConfig(),
		sizes: []string{"4KiB", "64KiB", "1MiB"}, slices: []string{"1"}, batches: []string{"1", "128"}, threads: []string{"1"}}
	return &cli.Command{
		Name:  "engine",
		Usage: "measure the transfer engine's writes and reads, with no store involved",
		Description: "It measures every combination of --size, --batch and --threads against a process that it starts.\n" +
			"To cross a network, run it with --serve on one host and with --target on another.",
		Flags: []cli.Flag{
			cliflag.List("size", "bytes in a block, as a `LIST`", &o.sizes),
			cliflag.List("batch", "blocks in a call, as a `LIST`", &o.batches),
			cliflag.List("threads", "calls in flight, as a `LIST`", &o.threads),
			cliflag.List("memory", "`LIST` of host and gpu: where the buffers are, also those of a target that it starts (default: host)", &o.Memory),
			&cli.StringFlag{Name: "protocol", Value: "tcp", Destination: &o.Protocol, Usage: "tcp or rdma"},
			cliflag.List("device_names", "`LIST` of RDMA devices (default: all)", &o.Devices),
			cliflag.Duration("duration", "`TIME` to spend on each row", time.Second, &o.Duration),
			cliflag.Size("working_set", "`SIZE` to write before reading it back", &o.WorkingSet),
			&cli.StringFlag{Name: "serve", Usage: "only be a target, on this `HOST[:PORT]`, until interrupted"},
			&cli.StringFlag{Name: "target", Usage: "measure against the --serve at this `HOST:PORT`"},
			jsonFlag(),
		},
		Action: measuring(o.runEngine),
	}
}

func (o *options) runEngine(c *cli.Context, show showFunc, log *slog.Logger) (_ report, err error) {
	if c.IsSet("serve") && c.IsSet("target") {
		return nil, errors.New("--serve and --target are the two ends; give only one")
	}
	if o.Shapes, err = o.shapes(true); err != nil {
		return nil, err
	}
	o.Progress, o.Logger = show, log
	if c.IsSet("serve") {
		target := bench.Target{Host: c.String("serve"), Memory: cmp.Or(strings.Join(o.Memory, ","), bench.MemoryHost),
			Size: o.WorkingSet, Protocol: o.Protocol, Devices: o.Devices}
		return nil, bench.ServeTarget(c.Context, target, o.Logger, func(addr string) {
			fmt.Fprintf(c.App.Writer, "Serving; on another host, run mooncake_bench engine --protocol=%s --target=%s\n", o.Protocol, addr)
			<-c.Done()
		})
	}
	return bench.Transfers(c.Context, o.Config, c.String("target"))
}
