package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
)

const (
	// metaValue is small, so that the master's work is what is measured.
	metaValue = 64
	// A second holder has this part of the keys, and is killed.
	victimShare = 10
	minMetaKeys = victimShare * segment.MinSize / metaValue
)

// MetaConfig describes a run of Meta.
type MetaConfig struct {
	// Keys is how many the pool holds.
	Keys, Batch, Threads, Members int
	// Duration is that of each measurement of a rate.
	Duration time.Duration
	// Events also measures how long calls wait behind the master's large jobs.
	Events bool
	// Progress and Logger are as in Config, but must be set.
	Progress func(step, steps int, what string)
	Logger   *slog.Logger
}

// MetaReport is the outcome of Meta.
type MetaReport struct {
	Version string `json:"version"`
	Keys    int    `json:"keys"`
	Batch   int    `json:"batch"`
	Threads int    `json:"threads"`
	Masters int    `json:"masters"`

	PutsPerSecond    float64 `json:"puts_per_s"`
	LookupsPerSecond float64 `json:"lookups_per_s"`
	// Footprints follows the leader from the moment that its pool is full.
	Footprints []Footprint `json:"footprints"`
	Events     []Event     `json:"events,omitempty"`
}

// Footprint is what a master takes after some churn.
type Footprint struct {
	// Turnovers counts the puts so far, in pools.
	Turnovers      float64 `json:"turnovers"`
	ResidentPerKey float64 `json:"resident_bytes_per_key"`
	FolderPerKey   float64 `json:"folder_bytes_per_key"`
}

// Event is something large that the master does, and the longest small call meanwhile.
type Event struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
	Longest float64 `json:"longest_call_s"`
}

type metaRun struct {
	cluster
	MetaConfig
	caller *client.Client
	victim *child
	puts   keyStream
	report MetaReport
}

// Meta measures a master whose pool is full of small values, through a real client.
func Meta(ctx context.Context, cfg MetaConfig) (_ *MetaReport, err error) {
	if cfg.Keys < minMetaKeys || cfg.Batch < 1 || cfg.Batch > wire.MaxKeys || cfg.Threads < 1 || cfg.Members < 1 || cfg.Duration <= 0 {
		return nil, fmt.Errorf("give --keys of %d or more, a --batch of 1 to %d, and --threads, --masters and --duration above 0",
			minMetaKeys, wire.MaxKeys)
	}
	r := &metaRun{MetaConfig: cfg,
		report: MetaReport{Version: sys.Version, Keys: cfg.Keys, Batch: cfg.Batch, Threads: cfg.Threads, Masters: cfg.Members}}
	defer func() { err = errors.Join(err, r.close()) }()
	steps := []metaStep{{"starting", r.start}, {"filling the pool", r.fill}, {"puts", r.measurePuts}}
	if cfg.Events {
		steps = append(steps, metaStep{"a snapshot", r.snapshot})
	}
	// Lookups lease what they find, so nothing that must evict can come after them.
	steps = append(steps, metaStep{"lookups", r.measureLookups})
	if cfg.Events {
		steps = append(steps, metaStep{"a regex removal", r.removeByPattern}, metaStep{"a holder's expiry", r.expireHolder},
			metaStep{"losing the leader", r.killLeader})
	}
	for i, step := range steps {
		cfg.Progress(i+1, len(steps), step.name)
		if err := step.run(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return &r.report, nil
}

type metaStep struct {
	name string
	run  func(context.Context) error
}

func (r *metaRun) start(ctx context.Context) error {
	masters, err := r.startMasters(ctx, r.Members)
	if err != nil {
		return err
	}
	pool := int64(r.Keys) * metaValue
	part := pool / victimShare / metaValue * metaValue
	if r.victim, err = startChild(ctx, childSpec{Masters: masters, SegmentSize: part}); err != nil {
		return err
	}
	r.undo = append(r.undo, func() error {
		if r.victim == nil {
			return nil
		}
		return r.victim.stop()
	})
	r.caller, err = openClient(ctx, client.Config{Masters: masters, SegmentSize: pool - part, Timeout: patienceFor(r.Keys), Logger: r.Logger})
	if err == nil {
		r.undo = append(r.undo, r.caller.Close)
	}
	return err
}

func (r *metaRun) fill(ctx context.Context) error {
	_, err := r.churn(ctx, r.Threads, func() bool { return r.puts.count() >= uint64(r.Keys) })
	return errors.Join(err, r.noteFootprint(ctx))
}

// measurePuts takes a footprint after each quarter of the time.
func (r *metaRun) measurePuts(ctx context.Context) error {
	const parts = 4
	var wall time.Duration
	before := r.puts.count()
	for range parts {
		took, err := r.churn(ctx, r.Threads, after(r.Duration/parts))
		if err := errors.Join(err, r.noteFootprint(ctx)); err != nil {
			return err
		}
		wall += took
	}
	r.report.PutsPerSecond = float64(r.puts.count()-before) / wall.Seconds()
	return nil
}

func (r *metaRun) noteFootprint(ctx context.Context) error {
	leader, err := r.leader(ctx)
	if err != nil {
		return err
	}
	usage, err := usageOf(leader.process)
	keys := float64(r.Keys)
	r.report.Footprints = append(r.report.Footprints,
		Footprint{float64(r.puts.count()) / keys, float64(usage.resident) / keys, float64(folderSize(leader.spec.DataDir)) / keys})
	return err
}

// WriteJSON writes the report for programs.
func (r *MetaReport) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

// WriteText writes the report for people.
func (r *MetaReport) WriteText(w io.Writer) error {
	lines := []string{
		fmt.Sprintf("mooncake_bench %s: %d master(s) with a full pool of %d keys of %d bytes; %d thread(s), %d keys a call",
			r.Version, r.Masters, r.Keys, keyLength, r.Threads, r.Batch), "",
		fmt.Sprintf("puts, each evicting  %10.0f a second", r.PutsPerSecond),
		fmt.Sprintf("lookups, each a hit  %10.0f a second", r.LookupsPerSecond), "",
		"pools put  resident B/key  folder B/key",
	}
	for _, f := range r.Footprints {
		lines = append(lines, fmt.Sprintf("%9.1f  %14.0f  %12.0f", f.Turnovers, f.ResidentPerKey, f.FolderPerKey))
	}
	if r.Events != nil {
		lines = append(lines, "", fmt.Sprintf("%-28s %8s %14s", "during", "lasted", "longest call"))
	}
	for _, e := range r.Events {
		lines = append(lines, fmt.Sprintf("%-28s %6.1f s %11.0f ms", e.Name, e.Seconds, 1000*e.Longest))
	}
	_, err := io.WriteString(w, strings.Join(lines, "\n")+"\n")
	return err
}
