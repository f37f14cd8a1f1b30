package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/sys"
)

type run struct {
	cfg    Config
	mem    *memory
	step   int
	report Report
}

// Run measures every shape on every path. It stops at the first failed call or
// wrong byte. Whatever the outcome, it leaves no process, folder or key behind.
func Run(ctx context.Context, cfg Config) (_ *Report, err error) {
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	r := run{cfg: cfg, report: Report{Version: sys.Version, Masters: cfg.Masters, Members: cfg.Members, WorkingSet: cfg.WorkingSet}}
	for _, kind := range cfg.Memory {
		if err := r.measureMemory(ctx, kind); err != nil {
			return nil, err
		}
	}
	return &r.report, nil
}

func (r *run) measureMemory(ctx context.Context, kind string) (err error) {
	r.begin("this machine's own rates")
	if r.mem, err = newMemory(kind, r.cfg.WorkingSet); err != nil {
		return err
	}
	defer r.mem.close()
	if r.report.Machine.Limits == nil {
		if r.report.Machine, err = measureMachine(ctx, r.mem, r.cfg.Shapes, r.cfg.Duration/4); err != nil {
			return err
		}
	}
	if kind == MemoryGPU {
		if r.report.Machine.GPU, err = measureGPU(r.mem, r.cfg.Duration/2); err != nil {
			return err
		}
	}
	for _, path := range r.cfg.Paths {
		if err := r.measurePath(ctx, path); err != nil {
			return fmt.Errorf("path %s: %w", path, err)
		}
	}
	return nil
}

func (r *run) begin(what string) {
	r.step++
	r.cfg.Progress(r.step, len(r.cfg.Memory)*(1+len(r.cfg.Paths)*(1+len(r.cfg.Shapes))), what)
}

func (r *run) measurePath(ctx context.Context, path engine.Path) (err error) {
	what, warmPasses := "starting a cluster and warming its pool", passesInPool
	if len(r.cfg.Masters) > 0 {
		what, warmPasses = "connecting", 1
	}
	r.begin(fmt.Sprintf("%s: %s", path, what))
	opening := newOpeningPass(r.mem)
	c, err := openCluster(ctx, &r.cfg, path, r.mem)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	start, err := measureStart(ctx, c, opening)
	if err != nil {
		return fmt.Errorf("the first puts: %w", err)
	}
	start.Asked, start.Memory = string(path), r.mem.kind
	r.report.Starts = append(r.report.Starts, start)
	if err := warmUp(ctx, c, r.mem, warmPasses); err != nil {
		return fmt.Errorf("warm up: %w", err)
	}
	// The warm-up took the room of several passes, so it rests as long as they would.
	time.Sleep(time.Duration(warmPasses-1) * minPassTime)
	for _, shape := range r.cfg.Shapes {
		r.begin(fmt.Sprintf("%s: put and get %v", path, shape))
		row, err := measureRow(ctx, c, r.mem, shape, r.cfg.Duration)
		if err != nil {
			return fmt.Errorf("%v: %w", shape, err)
		}
		row.Asked = string(path)
		r.report.Rows = append(r.report.Rows, row)
	}
	return nil
}
