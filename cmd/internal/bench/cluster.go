package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
)

// store is the part of *client.Client that a pass calls. Tests wrap it to do damage.
type store interface {
	Exists(context.Context, ...string) ([]bool, error)
	Peek(context.Context, ...string) ([]bool, error)
	PutBatch(context.Context, []client.Item, client.PutOptions) []error
	GetBatch(context.Context, []client.Read) []client.Result
	RemoveBatch(context.Context, []string, client.RemoveOptions) []error
	Stat(context.Context, ...string) []client.Info
	Routes(context.Context) ([]client.Route, error)
}

// cluster is the clients that measure one path, and the processes started for them.
type cluster struct {
	// As between engines, one client writes and another reads, so that nothing
	// a writer remembers can help a get. On the own path they must be the same.
	writer, reader store
	members        []*member
	lease          time.Duration // of the masters that it starts; 0 for their default
	undo           []func() error
	// How long it took to start the holder, and to register the buffers.
	mounting, registering time.Duration
}

func openCluster(ctx context.Context, cfg *Config, path engine.Path, mem *memory) (*cluster, error) {
	c := &cluster{}
	if err := c.open(ctx, cfg, path, mem); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *cluster) open(ctx context.Context, cfg *Config, path engine.Path, mem *memory) (err error) {
	settings := client.Config{Masters: cfg.Masters, Logger: cfg.Logger, Engine: engine.Config{Protocol: cfg.Protocol, Devices: cfg.Devices}}
	if path == engine.PathRDMA {
		settings.Engine.Protocol = string(path)
	}
	if len(cfg.Masters) == 0 {
		if settings.Masters, err = c.startMasters(ctx, cfg.Members); err != nil {
			return fmt.Errorf("start a master: %w", err)
		}
	}
	pool := poolSize(cfg.WorkingSet)
	if path == engine.PathOwn {
		settings.SegmentSize = pool
		if c.writer, err = c.connect(ctx, settings, mem.from, mem.into); err != nil {
			return poolError(err)
		}
		c.reader = c.writer
		return nil
	}
	if len(cfg.Masters) == 0 {
		began := time.Now()
		holder, err := startChild(ctx, childSpec{Masters: settings.Masters, SegmentSize: pool,
			Protocol: settings.Engine.Protocol, Devices: cfg.Devices})
		if err != nil {
			return poolError(err)
		}
		c.mounting = time.Since(began)
		c.undo = append(c.undo, holder.stop)
	}
	if path == engine.PathTCP || path == engine.PathRDMA {
		settings.Engine.Force = path
	}
	if c.writer, err = c.connect(ctx, settings, mem.from); err != nil {
		return err
	}
	c.reader, err = c.connect(ctx, settings, mem.into)
	return err
}

func poolError(err error) error {
	return fmt.Errorf("mount the pool (a smaller --working_set makes it smaller): %w", err)
}

func (c *cluster) connect(ctx context.Context, settings client.Config, buffers ...[]byte) (store, error) {
	began := time.Now()
	opened, err := openClient(ctx, settings)
	if err != nil {
		return nil, err
	}
	if settings.SegmentSize > 0 {
		c.mounting = time.Since(began)
	}
	c.undo, began = append(c.undo, opened.Close), time.Now()
	for _, buffer := range buffers {
		if err := opened.Register(buffer); err != nil {
			return nil, err
		}
	}
	c.registering += time.Since(began)
	return opened, nil
}

func (c *cluster) close() (err error) {
	for _, undo := range slices.Backward(c.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// openClient heeds the environment, as an engine's client would, but a path
// forced in settings stays forced.
func openClient(ctx context.Context, settings client.Config) (*client.Client, error) {
	forced := settings.Engine.Force
	if err := settings.ReadEnv(os.LookupEnv); err != nil {
		return nil, err
	}
	if forced != "" {
		settings.Engine.Force = forced
	}
	settings.Engine.Host = cmp.Or(settings.Engine.Host, anyLocalPort)
	return client.Open(ctx, settings)
}
