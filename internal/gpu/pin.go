package gpu

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/sys"
)

const (
	// pinPiece is small because the driver holds a lock of the whole process while it pins.
	pinPiece = 32 << 20
	// followPause is how often a pinner looks at how far population has got.
	followPause = 20 * time.Millisecond
)

// Pinner pins a segment's mapping in the background, once the process uses a GPU.
// Copies do not wait for it: memory that is not pinned yet is only slower.
type Pinner struct {
	stop    context.CancelFunc
	running sync.WaitGroup
}

// NewPinner follows populated, the offset below which the pages exist. Pinning
// would otherwise create them, and have them charged to the wrong process.
func NewPinner(memory []byte, populated func() int64, log *slog.Logger) *Pinner {
	ctx, stop := context.WithCancel(context.Background())
	p, s := &Pinner{stop: stop}, current.Load()
	if sys.Simulated() != nil {
		return p // A wait on a channel of the whole program would stop virtual time.
	}
	p.running.Go(func() {
		select {
		case <-s.inUse:
		case <-ctx.Done():
			return
		}
		pinned, err := pin(ctx, s.first, memory, populated)
		if err != nil {
			log.Warn("cannot pin a segment for the GPU, so copies with the rest of it are several times slower",
				"pinned", pinned, "size", len(memory), "error", err)
		}
		<-ctx.Done()
		for piece := range slices.Chunk(memory[:pinned], pinPiece) {
			s.first.Unpin(piece)
		}
	})
	return p
}

func pin(ctx context.Context, d *Device, memory []byte, populated func() int64) (pinned int, err error) {
	for pinned < len(memory) && ctx.Err() == nil {
		end := min(pinned+pinPiece, len(memory))
		if populated() < int64(end) {
			time.Sleep(followPause)
			continue
		}
		if err := d.Pin(memory[pinned:end]); err != nil {
			return pinned, err
		}
		pinned = end
	}
	return pinned, nil
}

// Close returns when nothing is pinned. No copy may be in progress.
func (p *Pinner) Close() {
	p.stop()
	p.running.Wait()
}

// Buffer is pinned host memory to stage device memory in.
type Buffer struct {
	Bytes []byte
	Free  func()
}

// NewBuffer makes a Buffer. A device must be open.
func NewBuffer(size int) (Buffer, error) {
	s := current.Load()
	<-s.inUse
	host, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return Buffer{}, s.first.failed(os.NewSyscallError("mmap", err))
	}
	for piece := range slices.Chunk(host, pinPiece) {
		if err = s.first.Pin(piece); err != nil {
			break
		}
	}
	free := func() {
		for piece := range slices.Chunk(host, pinPiece) {
			s.first.Unpin(piece)
		}
		_ = unix.Munmap(host)
	}
	if err != nil {
		free()
		return Buffer{}, fmt.Errorf("%w: cannot pin host memory: %w; free some", ErrCopy, err)
	}
	return Buffer{Bytes: host, Free: free}, nil
}
