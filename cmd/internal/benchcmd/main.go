// Package benchcmd is the command mooncake_bench: its flags and subcommands. Packages bench and trace do the work.
package benchcmd

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/bench"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/setting"
)

// Main is the command mooncake_bench.
func Main() {
	bench.ServeIfChild()
	cliflag.Main(newApp())
}

// options holds the flags. Those of the shape are lists, still as typed.
type options struct {
	bench.Config
	sizes, slices, batches, threads, paths []string
}

func newApp() *cli.App {
	o := options{Config: bench.DefaultConfig(),
		sizes: []string{"1MiB"}, slices: []string{"1"}, batches: []string{"32"}, threads: []string{"1"}}
	return &cli.App{
		Name:  "mooncake_bench",
		Usage: "measure put and get, and check every byte",
		UsageText: "mooncake_bench [--size=64KiB,1MiB] [--batch=32] [--path=tcp] [--json] ...\nmooncake_bench failover|meta|crowd|prefix|disk [--json] ...\n" +
			"mooncake_bench trace FILE [--pool=2000,8GiB] [--live] [--svg=FILE] ...\n" +
			"mooncake_bench engine [--size=64KiB] [--batch=128] [--threads=4] ...",
		Description: "With no arguments it starts its own master and holder, and measures five kinds of call\n" +
			"on each data path. Any of --size, --slices and --batch replaces those five with every\n" +
			"combination of the values given.",
		Flags: []cli.Flag{
			cliflag.List("size", "bytes in a value, as a `LIST`", &o.sizes),
			cliflag.List("slices", "equal pieces, apart in memory, that make up a value, as a `LIST`", &o.slices),
			cliflag.List("batch", "keys in a call, as a `LIST`", &o.batches),
			cliflag.List("threads", "calls in flight, as a `LIST`", &o.threads),
			cliflag.List("path", "`LIST` of own, shm, rdma, tcp and auto (default: own,shm,tcp; auto in a running cluster)", &o.paths),
			cliflag.List("memory", "`LIST` of host and gpu: where the caller's buffers are (default: host)", &o.Memory),
			&cli.StringFlag{Name: "protocol", Value: "tcp", Destination: &o.Protocol, Usage: "rdma lets the path auto choose RDMA"},
			cliflag.List("device_names", "`LIST` of RDMA devices (default: all)", &o.Devices),
			cliflag.List("master_server_address", "measure the running cluster at this `HOST:PORT`, with keys of its own", &o.Masters),
			cliflag.Duration("duration", "`TIME` to spend on each row", time.Second, &o.Duration),
			cliflag.Size("working_set", "`SIZE` to put before reading it back; the pool is about four times that", &o.WorkingSet),
			&cli.IntFlag{Name: "masters", Value: 1, Destination: &o.Members, Usage: "how many masters to start; 3 measures a group"},
			jsonFlag(),
		},
		Action:   measuring(o.run),
		Commands: []*cli.Command{failoverCommand(), metaCommand(), crowdCommand(), prefixCommand(), diskCommand(), engineCommand(), traceCommand()},
	}
}

func jsonFlag() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print the report as JSON"} }

func (o *options) run(c *cli.Context, show showFunc, log *slog.Logger) (_ report, err error) {
	if o.Shapes, err = o.shapes(c.IsSet("size") || c.IsSet("slices") || c.IsSet("batch")); err != nil {
		return nil, err
	}
	for _, path := range o.paths {
		o.Paths = append(o.Paths, engine.Path(path))
	}
	o.Progress, o.Logger = show, log
	return bench.Run(c.Context, o.Config)
}

type report interface {
	WriteJSON(io.Writer) error
	WriteText(io.Writer) error
}

type showFunc = func(step, steps int, what string)

// measuring is the action of a command that takes only flags. One that only serves gives no report.
func measuring(measure func(*cli.Context, showFunc, *slog.Logger) (report, error)) cli.ActionFunc {
	return func(c *cli.Context) error {
		if c.Args().Present() {
			return fmt.Errorf("unexpected word %q; %s takes only flags; write lists with commas, as in --size=4KiB,1MiB",
				c.Args().First(), c.Command.Name)
		}
		logger, err := bench.NewLogger()
		if err != nil {
			return err
		}
		setting.WarnOfUnread(logger, os.Environ())
		progress := newProgress(os.Stderr)
		report, err := measure(c, progress.show, logger)
		progress.clear()
		return conclude(c, report, err)
	}
}

// conclude prints the outcome of a run.
func conclude(c *cli.Context, report report, err error) error {
	switch {
	case err != nil && c.Err() != nil:
		return errors.New("interrupted")
	case err != nil || report == nil:
		return err
	case c.Bool("json"):
		return report.WriteJSON(c.App.Writer)
	}
	return report.WriteText(c.App.Writer)
}

func (o *options) shapes(custom bool) ([]bench.Shape, error) {
	sizes, sizeErr := parseEach("size", o.sizes, setting.ParseSize)
	slices, slicesErr := parseEach("slices", o.slices, setting.ParseInt)
	batches, batchErr := parseEach("batch", o.batches, setting.ParseInt)
	threads, threadsErr := parseEach("threads", o.threads, setting.ParseInt)
	if err := errors.Join(sizeErr, slicesErr, batchErr, threadsErr); err != nil {
		return nil, err
	}
	var shapes []bench.Shape
	for _, t := range threads {
		if !custom {
			shapes = append(shapes, bench.DefaultShapes(t)...)
			continue
		}
		for _, size := range sizes {
			for _, pieces := range slices {
				for _, batch := range batches {
					shapes = append(shapes, bench.Shape{Size: size, Slices: pieces, Batch: batch, Threads: t})
				}
			}
		}
	}
	return shapes, nil
}

func parseEach[T any](flag string, texts []string, parse func(string) (T, error)) ([]T, error) {
	values := make([]T, len(texts))
	for i, text := range texts {
		var err error
		if values[i], err = parse(text); err != nil {
			return nil, fmt.Errorf("--%s: %w", flag, err)
		}
	}
	return values, nil
}
