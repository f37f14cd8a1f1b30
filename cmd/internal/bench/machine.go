package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/transport"
)

// maxExtraThreads caps the thread count that is measured besides the rows' own.
const maxExtraThreads = 4

// measureMachine times what the store cannot beat, between the buffers that the
// rows use. The store may spread one call over several cores, so that is
// measured too.
func measureMachine(ctx context.Context, mem *memory, shapes []Shape, each time.Duration) (Machine, error) {
	machine := Machine{CPU: cpuModel(), Cores: runtime.GOMAXPROCS(0)}
	counts := []int{min(machine.Cores, maxExtraThreads)}
	for _, shape := range shapes {
		counts = append(counts, shape.Threads)
	}
	slices.Sort(counts)
	for _, threads := range slices.Compact(counts) {
		memcpy, err := copyRate(ctx, mem, threads, each, func(to, from []byte) error {
			copy(to, from)
			return nil
		})
		if err != nil {
			return Machine{}, err
		}
		tcp, err := tcpRate(ctx, mem, threads, each)
		if err != nil {
			return Machine{}, fmt.Errorf("measure plain TCP on loopback: %w", err)
		}
		machine.Limits = append(machine.Limits, Limit{Threads: threads, Memcpy: memcpy, TCP: tcp})
	}
	return machine, nil
}

// copyRate returns the GB/s at which move carries source to target.
func copyRate(ctx context.Context, mem *memory, threads int, duration time.Duration, move func(to, from []byte) error) (float64, error) {
	chunk := min(4*mib, len(mem.source)/threads)
	var t timing
	for t.calls == 0 || t.wall < duration {
		_, err := t.measure(threads, len(mem.source)/chunk, duration, func(i int) error {
			return move(mem.target[i*chunk:][:chunk], mem.source[i*chunk:][:chunk])
		})
		if err = errors.Join(err, ctx.Err()); err != nil {
			return 0, err
		}
	}
	return t.rate(Shape{Size: int64(chunk), Batch: 1}).GBPerSecond, nil
}

// tcpRate gives each thread a connection, with a write at one end and a read at the other.
func tcpRate(ctx context.Context, mem *memory, threads int, duration time.Duration) (float64, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", anyLocalPort)
	if err != nil {
		return 0, err
	}
	var open []io.Closer
	defer func() {
		for _, closer := range append(open, listener) {
			_ = closer.Close()
		}
	}()
	type link struct{ sender, receiver net.Conn }
	idle := make(chan link, threads)
	for range threads {
		sender, err := new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
		if err != nil {
			return 0, err
		}
		open = append(open, sender)
		receiver, err := listener.Accept()
		if err != nil {
			return 0, err
		}
		open = append(open, receiver)
		idle <- link{sender, receiver}
	}
	return copyRate(ctx, mem, threads, duration, func(to, from []byte) error {
		l := <-idle
		defer func() { idle <- l }()
		sent := make(chan error, 1)
		go func() {
			_, err := l.sender.Write(from)
			if err != nil {
				_ = l.sender.Close() // ends the read
			}
			sent <- err
		}()
		_, err := io.ReadFull(l.receiver, to)
		return errors.Join(err, <-sent)
	})
}

// measureGPU times single copies of the whole working set, to and from pinned memory.
func measureGPU(mem *memory, each time.Duration) (*GPULimit, error) {
	pinned, err := gpu.NewBuffer(len(mem.into))
	if err != nil {
		return nil, err
	}
	defer pinned.Free()
	rate := func(op transport.Op) float64 {
		var t timing
		for err == nil && t.wall < each {
			_, err = t.measure(1, 1, noLimit, func(int) error { return mem.mirror(op, pinned.Bytes, mem.into) })
		}
		return t.rate(Shape{Size: int64(len(mem.into)), Batch: 1}).GBPerSecond
	}
	limit := &GPULimit{Name: mem.device.Name(), FromGPU: rate(transport.Write), ToGPU: rate(transport.Read)}
	return limit, err
}

func cpuModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`(?m)^model name\s*: (.+)$`).FindSubmatch(info); match != nil {
		return string(match[1])
	}
	return runtime.GOARCH
}
