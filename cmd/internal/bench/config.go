// Package bench measures the store from Go; mooncake_bench is its command.
//
// A run is a list of rows, each one Shape on one data path. A row is a series
// of passes. A pass puts new values under new keys, gets each of them once,
// and then, with the clock stopped, compares every byte and removes the keys.
// docs/benchmarks.md gives the reasons for that method.
//
// A program that uses this package must first call ServeIfChild, because
// it starts masters and holders by executing that program again.
package bench

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// These bounds only keep a slip of the finger from overflowing a product.
	maxWorkingSet    = 1 << 40
	maxSlicesAtATime = 1 << 24
)

// PathAuto asks for whichever path the client chooses by itself.
const PathAuto engine.Path = "auto"

// Shape is what the calls of one row look like.
type Shape struct {
	Size    int64 `json:"value_bytes"`
	Slices  int   `json:"slices"` // equal pieces of a value, apart in memory
	Batch   int   `json:"batch"`  // keys per call
	Threads int   `json:"threads"`
}

// DefaultShapes runs from bulk transfers, through a KV block scattered over 64
// layers, to calls that are all overhead.
func DefaultShapes(threads int) []Shape {
	return []Shape{
		{Size: mib, Slices: 1, Batch: 32, Threads: threads},
		{Size: 2 * mib, Slices: 64, Batch: 8, Threads: threads},
		{Size: 64 * kib, Slices: 1, Batch: 128, Threads: threads},
		{Size: 4 * kib, Slices: 1, Batch: 128, Threads: threads},
		{Size: 4 * kib, Slices: 1, Batch: 1, Threads: threads},
	}
}

func (s Shape) String() string {
	text := fmt.Sprintf("%d x %s", s.Batch, setting.FormatSize(s.Size))
	if s.Slices > 1 {
		text += fmt.Sprintf(" in %d slices", s.Slices)
	}
	if s.Threads > 1 {
		text += fmt.Sprintf(", %d threads", s.Threads)
	}
	return text
}

func (s Shape) callBytes() int64 { return s.Size * int64(s.Batch) }

func (s Shape) validate() error {
	keys := float64(s.Batch) * float64(s.Threads)
	switch {
	case s.Size < 1 || s.Slices < 1 || s.Batch < 1 || s.Threads < 1:
		return errors.New("--size, --slices, --batch and --threads must each be 1 or more")
	case s.Size%int64(s.Slices) != 0:
		return fmt.Errorf("%d bytes do not divide into %d equal slices; change --size or --slices", s.Size, s.Slices)
	case keys*float64(s.Size) > maxWorkingSet || keys*float64(s.Slices) > maxSlicesAtATime:
		return fmt.Errorf("%v is too much to have in flight at once; lower --size, --slices, --batch or --threads", s)
	}
	return nil
}

// Config describes a run.
type Config struct {
	// Masters names a running cluster. If empty, each path gets a new one.
	Masters []string
	// Members is how many masters a new cluster has. 0 means 1.
	Members int
	// Paths defaults to own, shm and tcp, or to PathAuto in a running cluster.
	Paths []engine.Path
	// Protocol and Devices are the clients' own. The path rdma implies that protocol.
	Protocol string
	Devices  []string
	Shapes   []Shape
	// Memory lists the kinds of the caller's buffers. It defaults to MemoryHost.
	Memory []string
	// Duration is how long a row goes on starting passes.
	Duration time.Duration
	// WorkingSet is the most that a pass stores. It grows to one call per thread.
	WorkingSet int64
	// Progress, if set, is told of each step as it begins; step counts from 1.
	Progress func(step, steps int, what string)
	// Logger takes the clients' warnings. Nil means slog.Default().
	Logger *slog.Logger
}

// DefaultConfig returns the run that takes about 20 seconds.
func DefaultConfig() Config {
	return Config{Shapes: DefaultShapes(1), Duration: 600 * time.Millisecond, WorkingSet: 256 * mib}
}

// resolve checks the settings and fills in those that depend on others.
func (c *Config) resolve() error {
	switch {
	case len(c.Shapes) == 0:
		return errors.New("nothing to measure; give --size, --slices, --batch and --threads at least one value each")
	case c.Duration <= 0:
		return errors.New("--duration must be above 0; try 1s")
	case c.WorkingSet < mib || c.WorkingSet > maxWorkingSet:
		return errors.New("--working_set must lie between 1MiB and 1TiB")
	case c.Members < 0 || c.Members > wire.MaxMembers:
		return fmt.Errorf("--masters must lie between 1 and %d", wire.MaxMembers)
	case c.Members > 1 && len(c.Masters) > 0:
		return errors.New("--masters starts a new cluster and --master_server_address names a running one; give only one")
	}
	if c.Members = max(c.Members, 1); len(c.Masters) > 0 {
		c.Members = 0
	}
	for _, shape := range c.Shapes {
		if err := shape.validate(); err != nil {
			return err
		}
		c.WorkingSet = max(c.WorkingSet, shape.callBytes()*int64(shape.Threads))
	}
	if len(c.Memory) == 0 {
		c.Memory = []string{MemoryHost}
	}
	for _, kind := range c.Memory {
		if kind != MemoryHost && kind != MemoryGPU {
			return fmt.Errorf("--memory: %q is not a kind of memory; use host or gpu", kind)
		}
	}
	if c.Progress == nil {
		c.Progress = func(int, int, string) {}
	}
	if c.Logger == nil {
		c.Logger = slog.Default()
	}
	return c.resolvePaths()
}

func (c *Config) resolvePaths() error {
	known := []engine.Path{engine.PathOwn, engine.PathSharedMemory, engine.PathTCP}
	switch {
	case len(c.Paths) == 0 && len(c.Masters) == 0:
		c.Paths = known
	case len(c.Paths) == 0:
		c.Paths = []engine.Path{PathAuto}
	}
	for _, path := range c.Paths {
		if path != PathAuto && path != engine.PathRDMA && !slices.Contains(known, path) {
			return fmt.Errorf("--path: %q is not a path; use own, shm, rdma, tcp or auto", path)
		}
		if path == engine.PathOwn && len(c.Masters) > 0 {
			return errors.New("--path=own would mount a segment in the running cluster, and others' values " +
				"placed there would be lost at exit; choose another path, or leave out --master_server_address")
		}
	}
	return nil
}
