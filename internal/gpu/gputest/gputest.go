// Package gputest is a GPU for tests, which is strict where a real one is.
//
// The CPU crashes if it touches the device's memory. A copy takes effect only
// when it is waited for. One that leaves an allocation, or crosses the edge of
// pinned memory, is refused.
package gputest

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/gpu/driver"
)

// Counts is what the driver has been asked to do.
type Counts struct {
	Locates, Opens, Streams, Starts, Copies int
	// Pageable counts the copies whose host memory was not pinned.
	Pageable int
	// Pinned is in bytes, at present.
	Pinned int
}

// GPU is a driver with any number of devices.
type GPU struct {
	mu          sync.Mutex
	counts      Counts
	allocations []allocation
	pins        [][]byte
	exports     map[int]driver.Allocation
	failCopies  bool
	queued      map[int][]func() // on each device's default stream
}

type allocation struct {
	driver.Allocation
	reserved, contents []byte
}

// Install makes the process use a new GPU until the test ends. Tests that call it cannot run in parallel.
func Install(t testing.TB) *GPU {
	g := &GPU{exports: map[int]driver.Allocation{}, queued: map[int][]func(){}}
	restore := gpu.Use(g)
	t.Cleanup(func() {
		restore()
		for _, a := range slices.Clone(g.allocations) {
			device{g, a.Device}.Free(a.Start)
		}
	})
	return g
}

// Alloc returns memory of a device, and its contents, which only the test may touch.
func (g *GPU) Alloc(t testing.TB, ordinal, size int) (memory, contents []byte) {
	t.Helper()
	address, err := device{g, ordinal}.Allocate(uintptr(size))
	if err != nil {
		t.Fatal(err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.find(address)
	return a.reserved, a.contents
}

// Counts returns the counts so far.
func (g *GPU) Counts() Counts {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.counts
}

// FailCopies makes copies fail from now on, or work again.
func (g *GPU) FailCopies(fail bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failCopies = fail
}

// Launch puts work on a device's default stream. It runs only when that stream is waited for.
func (g *GPU) Launch(ordinal int, work func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.queued[ordinal] = append(g.queued[ordinal], work)
}

// Exported returns the memory of each descriptor that was handed out.
func (g *GPU) Exported(fd int) driver.Allocation {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.exports[fd]
}

func (g *GPU) find(address uintptr) *allocation {
	if i := slices.IndexFunc(g.allocations, func(a allocation) bool { return a.Start <= address && address < a.End }); i >= 0 {
		return &g.allocations[i]
	}
	return nil
}

// Active implements driver.Driver.
func (g *GPU) Active() bool { return true }

// Locate implements driver.Driver.
func (g *GPU) Locate(address uintptr) (driver.Allocation, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.counts.Locates++
	if a := g.find(address); a != nil {
		return a.Allocation, true
	}
	return driver.Allocation{}, false
}

// Open implements driver.Driver.
func (g *GPU) Open(ordinal int) (driver.Device, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.counts.Opens++
	return device{g, ordinal}, nil
}

type device struct {
	*GPU
	ordinal int
}

func (device) Name() string       { return "a test's GPU" }
func (device) PCIAddress() string { return "none" }

func (d device) WaitForDefaultStream() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, work := range d.queued[d.ordinal] {
		work()
	}
	delete(d.queued, d.ordinal)
	return nil
}

func (d device) Allocate(length uintptr) (uintptr, error) {
	const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	reserved, err := unix.Mmap(-1, 0, int(length), unix.PROT_NONE, flags)
	if err != nil {
		return 0, err
	}
	contents, err := unix.Mmap(-1, 0, int(length), unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return 0, errors.Join(err, unix.Munmap(reserved))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	start := gpu.Address(reserved)
	d.allocations = append(d.allocations, allocation{driver.Allocation{Device: d.ordinal, Start: start, End: start + length}, reserved, contents})
	return start, nil
}

func (d device) Free(address uintptr) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a := *d.find(address)
	d.allocations = slices.DeleteFunc(d.allocations, func(other allocation) bool { return other.Start == a.Start })
	_, _ = unix.Munmap(a.reserved), unix.Munmap(a.contents)
}

func overlap(b []byte, start, end uintptr) bool {
	return gpu.Address(b) < end && start < gpu.Address(b)+uintptr(len(b))
}

func (d device) Pin(host []byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.ContainsFunc(d.pins, func(pin []byte) bool { return overlap(pin, gpu.Address(host), gpu.Address(host)+uintptr(len(host))) }) {
		return errors.New("already pinned")
	}
	d.pins, d.counts.Pinned = append(d.pins, host), d.counts.Pinned+len(host)
	return nil
}

func (d device) Unpin(host []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := slices.IndexFunc(d.pins, func(pin []byte) bool { return gpu.Address(pin) == gpu.Address(host) }); i >= 0 {
		d.counts.Pinned -= len(d.pins[i])
		d.pins = slices.Delete(d.pins, i, i+1)
	}
}

// Export gives a dma-buf that begins a page early, as AMD's may.
func (d device) Export(address, length uintptr) (int, uint64, error) {
	page := uintptr(unix.Getpagesize())
	if address%page != 0 || length%page != 0 {
		return 0, 0, errors.New("not whole pages")
	}
	fd, err := unix.MemfdCreate("dma-buf", unix.MFD_CLOEXEC)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.exports[fd] = driver.Allocation{Device: d.ordinal, Start: address - page, End: address + length}
	return fd, uint64(page), err
}

func (d device) NewStream() (driver.Stream, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.counts.Streams++
	return &stream{device: d}, nil
}

type stream struct {
	device
	pending [][2][]byte
}

func (s *stream) Start(copies driver.Copies) (uintptr, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.Starts++
	for i, length := range copies.Length {
		to, toErr := s.resolve(copies.To[i], length)
		from, fromErr := s.resolve(copies.From[i], length)
		if err := errors.Join(toErr, fromErr); err != nil {
			return 0, err
		}
		s.counts.Copies++
		s.pending = append(s.pending, [2][]byte{to, from})
	}
	return copies.Bytes(), nil
}

func (s *stream) resolve(address, length uintptr) ([]byte, error) {
	if a := s.find(address); a != nil {
		if address+length > a.End || a.Device != s.ordinal || s.failCopies {
			return nil, errors.New("invalid value")
		}
		return a.contents[address-a.Start:][:length], nil
	}
	host := hostMemory(address, length)
	i := slices.IndexFunc(s.pins, func(pin []byte) bool { return overlap(pin, address, address+length) })
	if i < 0 {
		s.counts.Pageable++
	} else if pin := gpu.Address(s.pins[i]); address < pin || address+length > pin+uintptr(len(s.pins[i])) {
		return nil, errors.New("the copy crosses the edge of pinned memory")
	}
	return host, nil
}

//go:nocheckptr
func hostMemory(address, length uintptr) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), length)
}

func (s *stream) Wait() error {
	for _, c := range s.pending {
		copy(c[0], c[1])
	}
	s.pending = nil
	return nil
}
