package trace

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/master"
)

const (
	anyLocalPort = "127.0.0.1:0"
	cleanUpLimit = time.Minute
)

// replayOwn replays on a master and a pool of its own.
func (t *Trace) replayOwn(ctx context.Context, config *Config, point *Point) (err error) {
	settings := master.DefaultConfig()
	settings.Address, settings.HTTPAddress, settings.Logger = anyLocalPort, "", config.Logger
	settings.LeaseTTL, settings.EvictionPolicy = config.Lease, point.Policy
	if settings.DataDir, err = os.MkdirTemp("", "mooncake_bench-"); err != nil {
		return fmt.Errorf("%w; point TMPDIR at a folder that can be written", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(settings.DataDir)) }()
	m, err := master.Start(settings)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()

	holder := client.Config{Masters: []string{m.Addr()}, SegmentSize: point.Blocks * config.BlockSize, Logger: config.Logger}
	holder.Engine.Host = anyLocalPort
	c, err := client.Open(ctx, holder)
	if err != nil {
		return fmt.Errorf("mount a pool of %d blocks (see --pool and --block_size): %w", point.Blocks, err)
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	return t.replayOn(ctx, config, point, c, "")
}

// replayRunning replays on a running cluster under keys of its own, and removes
// them. How many were left is the size of the pool, as far as the replay had it.
func (t *Trace) replayRunning(ctx context.Context, config *Config, point *Point) (err error) {
	settings := client.Config{Masters: config.Masters, Logger: config.Logger}
	if err := settings.ReadEnv(os.LookupEnv); err != nil {
		return err
	}
	settings.Engine.Host = anyLocalPort
	c, err := client.Open(ctx, settings)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	prefix := "mooncake_bench/" + rand.Text() + "/"
	err = t.replayOn(ctx, config, point, c, prefix)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpLimit)
	defer cancel()
	var removeErr error
	if point.Blocks, removeErr = c.RemoveMatching(ctx, "^"+prefix, client.RemoveOptions{Force: true}); removeErr != nil {
		return errors.Join(err, fmt.Errorf("remove the keys under %s: %w", prefix, removeErr))
	}
	if err == nil && point.Blocks == 0 {
		return errors.New("the cluster kept no block; check that it has a holder, with room for a block of --block_size")
	}
	return err
}

func (t *Trace) replayOn(ctx context.Context, config *Config, point *Point, c *client.Client, prefix string) error {
	stores := make([]store, config.Threads)
	for i := range stores {
		stores[i] = &live{client: c, prefix: prefix, want: make([]byte, config.BlockSize)}
	}
	return t.replay(ctx, point, stores...)
}

// live is one caller of a real store. It checks every byte that it reads.
type live struct {
	client  *client.Client
	prefix  string
	want    []byte
	buffers [][]byte
}

func (l *live) key(block uint64) string { return l.prefix + strconv.FormatUint(block, 10) }

// buffer returns the memory for the i-th block of a call.
func (l *live) buffer(i int) [][]byte {
	for len(l.buffers) <= i {
		l.buffers = append(l.buffers, make([]byte, len(l.want)))
	}
	return l.buffers[i : i+1]
}

// fill writes a block's value: its number, over and over.
func fill(value []byte, block uint64) []byte {
	for n := copy(value, binary.LittleEndian.AppendUint64(nil, ^block)); n < len(value); n *= 2 {
		copy(value[n:], value[:n])
	}
	return value
}

func (l *live) exists(ctx context.Context, blocks []uint64) ([]bool, error) {
	keys := make([]string, len(blocks))
	for i, block := range blocks {
		keys[i] = l.key(block)
	}
	return l.client.Exists(ctx, keys...)
}

func (l *live) read(ctx context.Context, blocks []uint64) (int, error) {
	reads := make([]client.Read, len(blocks))
	for i, block := range blocks {
		reads[i] = client.Read{Key: l.key(block), Slices: l.buffer(i)}
	}
	for i, result := range l.client.GetBatch(ctx, reads) {
		switch {
		case errors.Is(result.Err, client.ErrNotFound) || errors.Is(result.Err, client.ErrReadExpired):
			return i, nil
		case result.Err != nil:
			return i, fmt.Errorf("get %s: %w", reads[i].Key, result.Err)
		case !bytes.Equal(l.buffers[i][:result.N], fill(l.want, blocks[i])):
			return i, fmt.Errorf("get %s gave other bytes than were put; please report this", reads[i].Key)
		}
	}
	return len(blocks), nil
}

func (l *live) put(ctx context.Context, blocks []uint64) (refused int, _ error) {
	items := make([]client.Item, len(blocks))
	for i, block := range blocks {
		items[i] = client.Item{Key: l.key(block), Slices: l.buffer(i)}
		fill(l.buffers[i], block)
	}
	for i, err := range l.client.PutBatch(ctx, items, client.PutOptions{}) {
		if errors.Is(err, client.ErrNoSpace) {
			refused++
		} else if err != nil {
			return refused, fmt.Errorf("put %s: %w", items[i].Key, err)
		}
	}
	return refused, nil
}
