package benchcmd

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/bench"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/cmd/internal/trace"
	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/setting"
)

type traceOptions struct {
	trace.Config
	pools   []string
	picture string
}

func traceCommand() *cli.Command {
	// A replay is far faster than its trace, so the usual lease would cover the whole pool.
	o := traceOptions{Config: trace.Config{BlockSize: 64 << 10, Lease: 10 * time.Millisecond,
		Policies: []string{eviction.Learned, eviction.LRU}}}
	return &cli.Command{
		Name:      "trace",
		Usage:     "replay a trace of requests, and show hit ratio against pool size",
		ArgsUsage: "FILE",
		Description: "FILE has a request on each line, with the ids of its prompt's blocks: {\"hash_ids\": [0, 1, 2]}.\n" +
			"Each request checks its blocks, reads the leading run that is present, and puts the missing ones.\n" +
			"By default the master's own policy code runs in a simulation, which needs no memory for the blocks.",
		Flags: []cli.Flag{
			cliflag.List("pool", "`LIST` of pools, as numbers of blocks or as sizes like 8GiB (default: a range that suits the trace)", &o.pools),
			cliflag.Size("block_size", "`SIZE` of a block", &o.BlockSize),
			cliflag.List("policy", "`LIST` of eviction policies", &o.Policies),
			&cli.BoolFlag{Name: "live", Destination: &o.Live, Usage: "start a store for each pool and policy, and replay on that"},
			cliflag.Duration("lease", "`TIME` that a lookup protects a block, with --live; a bare number is ms", time.Millisecond, &o.Lease),
			cliflag.List("master_server_address", "replay on the running cluster at this `HOST:PORT`, which evicts other values", &o.Masters),
			&cli.IntFlag{Name: "threads", Value: 1, Destination: &o.Threads, Usage: "requests in flight on a store"},
			&cli.StringFlag{Name: "svg", Value: "hit-ratio.svg", Destination: &o.picture, Usage: "`FILE` for the plot; empty for none"},
			jsonFlag(),
		},
		Action: o.run,
	}
}

func (o *traceOptions) run(c *cli.Context) (err error) {
	switch {
	case c.NArg() != 1:
		return errors.New("name one trace, as in: mooncake_bench trace requests.jsonl --pool=2000,8GiB")
	case len(o.Masters) > 0 && (c.IsSet("pool") || c.IsSet("policy") || o.Live):
		return errors.New("a running cluster has its own pool and policy; drop --pool, --policy and --live, or --master_server_address")
	}
	if o.Pools, err = parseEach("pool", o.pools, o.parsePool); err != nil {
		return err
	}
	if o.Logger, err = bench.NewLogger(); err != nil {
		return err
	}
	setting.WarnOfUnread(o.Logger, os.Environ())
	path := c.Args().First()
	t, err := o.read(path)
	if err != nil {
		return err
	}
	progress := newProgress(os.Stderr)
	o.Progress = progress.show
	report, err := t.Run(c.Context, o.Config)
	progress.clear()
	if err := conclude(c, report, err); err != nil || o.picture == "" {
		return err
	}
	var picture bytes.Buffer
	if err := errors.Join(report.WriteSVG(&picture, filepath.Base(path)), os.WriteFile(o.picture, picture.Bytes(), 0o666)); err != nil {
		return fmt.Errorf("write the plot: %w; name another file with --svg", err)
	}
	_, _ = fmt.Fprintf(os.Stderr, "The plot is in %s.\n", o.picture)
	return nil
}

func (o *traceOptions) parsePool(text string) (blocks int64, err error) {
	if blocks, err := strconv.ParseInt(text, 10, 64); err == nil {
		return blocks, nil
	}
	size, err := setting.ParseSize(text)
	return size / max(1, o.BlockSize), err
}

func (o *traceOptions) read(path string) (*trace.Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, _ := file.Stat()
	if picture, _ := os.Stat(o.picture); os.SameFile(info, picture) {
		return nil, errors.New("the plot would overwrite the trace; name another file with --svg")
	}
	t, err := trace.Read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}
