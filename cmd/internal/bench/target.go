package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/setting"
)

// targetMark is a target's first buffer. It keeps a mistyped address from
// having the benchmark overwrite a serving engine's cache.
const targetMark = "This is a target of mooncake_bench."

// Target describes the far end of Transfers.
type Target struct {
	Host, Memory string
	Size         int64
	Protocol     string
	Devices      []string
}

// ServeTarget registers memory for Transfers to overwrite, and serves while hold runs.
func ServeTarget(ctx context.Context, target Target, logger *slog.Logger, hold func(addr string)) error {
	buf, free, err := target.allocate()
	if err != nil {
		return fmt.Errorf("allocate %s of %s memory: %w", setting.FormatSize(target.Size), target.Memory, err)
	}
	defer free()
	t, err := openTransfers(ctx, engine.Config{Host: target.Host, Protocol: target.Protocol, Devices: target.Devices, Logger: logger})
	if err != nil {
		return err
	}
	defer t.Close()
	if err := errors.Join(t.Register([]byte(targetMark)), t.Register(buf)); err != nil {
		return err
	}
	hold(t.Name())
	return nil
}

func (t Target) allocate() (buf []byte, free func(), err error) {
	switch t.Memory {
	case MemoryHost:
		buf, err = unix.Mmap(-1, 0, int(t.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
		return buf, func() { _ = unix.Munmap(buf) }, err
	case MemoryGPU:
		device, err := gpu.Open(0)
		if err != nil {
			return nil, nil, err
		}
		return device.Allocate(int(t.Size))
	}
	return nil, nil, errors.New("there is no such kind; give --memory one of host and gpu")
}

// findTarget returns the address of a target's memory.
func findTarget(ctx context.Context, t *engine.Transfers, peer string, size int64) (uint64, error) {
	buffers, err := t.Buffers(ctx, peer)
	mark := make([]byte, len(targetMark))
	if len(buffers) == 2 && buffers[0].Length == uint64(len(mark)) {
		err = t.Read(ctx, peer, []engine.Piece{{Local: mark, Remote: buffers[0].Address}})
	}
	switch {
	case err != nil:
		return 0, err
	case string(mark) != targetMark:
		return 0, fmt.Errorf("%s is not a benchmark's target, so nothing was written; start one with mooncake_bench engine --serve", peer)
	case buffers[1].Length < uint64(size):
		return 0, fmt.Errorf("the target has %s; start it with --working_set=%d or more", setting.FormatSize(int64(buffers[1].Length)), size)
	}
	return buffers[1].Address, nil
}
