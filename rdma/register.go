package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
	"github.com/mooncake/mooncake/transport/staging"
)

// maxPinners bounds the threads that pin one piece of memory.
const maxPinners = 16

// registration is one piece of memory, registered with every device.
type registration struct {
	regions regions
	handles []verbs.Region
	segment *segment.Segment // retained while it is registered; nil for a buffer
	local   regions          // of a published buffer: the same regions, for our own transfers
}

func (r *registration) close() {
	for _, handle := range r.handles {
		if handle.Close != nil {
			handle.Close()
		}
	}
	if r.segment != nil {
		_ = r.segment.Release() // munmap and close do not fail on what is ours.
	}
}

// inParallel runs do for 0 to n-1 on at most so many threads, and stops at the first error.
func inParallel(n, threads int, do func(i int) error) error {
	var next atomic.Int64
	var workers sync.WaitGroup
	errs := make([]error, min(n, threads, runtime.GOMAXPROCS(0)))
	for w := range errs {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if errs[w] = do(i); errs[w] != nil {
					next.Store(int64(n))
					return
				}
			}
		})
	}
	workers.Wait()
	return cmp.Or(errs...)
}

// registrar registers one region with every NIC, by telling withEach how to do that for one.
type registrar func(address, length uint64, withEach func(enrol) error) error

type enrol func(verbs.Device) (verbs.Region, error)

func byAddress(remote bool) registrar {
	return func(address, length uint64, withEach func(enrol) error) error {
		return withEach(func(nic verbs.Device) (verbs.Region, error) { return nic.Register(address, length, remote) })
	}
}

// refusal is one device's failure to register.
type refusal struct {
	error
	device int
}

func (r refusal) Unwrap() error { return r.error }

// register registers all of the memory with every device, or none of it.
func (f *Fabric) register(address, length uint64, how registrar) (*registration, error) {
	return f.registerWith(f.devicesInUse(), address, length, how)
}

// registerWith leaves the keys of the other devices at 0.
func (f *Fabric) registerWith(devices []int, address, length uint64, how registrar) (*registration, error) {
	r := &registration{regions: split(address, length, f.regionSize)}
	for _, d := range devices {
		if limit := f.devices[d].Limits().Regions; len(r.regions) > limit {
			return nil, refusal{fmt.Errorf("register %s: that takes %d regions of %s, and %s has a limit of %d regions; "+
				"raise MC_MAX_MR_SIZE, or register less", size(length), len(r.regions), size(f.regionSize), f.devices[d].Name(), limit), d}
		}
	}
	r.handles = make([]verbs.Region, len(r.regions)*len(f.devices))
	err := inParallel(len(r.regions), max(1, maxPinners/len(devices)), func(i int) error {
		return how(r.regions[i].Address, r.regions[i].Length, func(with enrol) error {
			return inParallel(len(devices), maxPinners, func(j int) (err error) {
				d := devices[j]
				if r.handles[i*len(f.devices)+d], err = with(f.devices[d]); err != nil {
					return refusal{fmt.Errorf("register %s on %s: %w; %s", size(length), f.devices[d].Name(), err, f.advise(err, f.devices[d])), d}
				}
				return nil
			})
		})
	})
	if err != nil {
		r.close()
		return nil, err
	}
	for i, handle := range r.handles {
		part := &r.regions[i/len(f.devices)]
		part.Keys = append(part.Keys, handle.Key)
	}
	return r, nil
}

func size(bytes uint64) string { return setting.FormatSize(int64(bytes)) }

// advise names the limit that a registration may have met. The kernel gives the
// same errno for all of them.
func (f *Fabric) advise(err error, device verbs.Device) string {
	if errors.Is(err, unix.EFAULT) {
		return "the memory must be mapped and writable"
	}
	if device.Limits().Vendor == verbs.VendorPensando {
		return "this NIC takes only about 4 GiB in small pages, in all, so use huge pages; also check ulimit -l"
	}
	if !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EPERM) {
		return "see the kernel's log"
	}
	regions := fmt.Sprintf("the device's limit of %d regions", device.Limits().Regions)
	var locked unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &locked) != nil || locked.Cur == unix.RLIM_INFINITY {
		return "locked memory is unlimited, so check free memory and " + regions
	}
	return fmt.Sprintf("the locked-memory limit is %s, and memory counts once for each of %d devices: raise it "+
		"(ulimit -l, or IPC_LOCK in a container) or register less. Failing that, check %s", size(locked.Cur), len(f.devices), regions)
}

// Register prepares a buffer, which overlaps no other, for transfers without a
// copy. Peers cannot reach it.
func (f *Fabric) Register(buf []byte) error {
	address, length := addressOf(buf), uint64(len(buf))
	r, err := f.register(address, length, byAddress(false))
	if err != nil {
		return err
	}
	return f.keepBuffer(r, f.rankForHost(address, length))
}

func (f *Fabric) keepBuffer(r *registration, ports ranking) error {
	for i := range r.regions {
		r.regions[i].Start, r.regions[i].ports = r.regions[i].Address, ports
	}
	return f.keep(r, func() {
		f.buffers[r.regions[0].Address] = r
		f.local.add(r.regions)
	})
}

// keep runs record under the lock, unless the fabric has closed.
func (f *Fabric) keep(r *registration, record func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		r.close()
		return link.ErrClosed
	}
	record()
	return nil
}

// Unregister undoes Register for the buffer at base, if there is one. A transfer
// that is using the buffer fails its attempt, and tries again through staging.
func (f *Fabric) Unregister(base uintptr) {
	f.release(func() *registration {
		r := f.buffers[uint64(base)]
		if r != nil {
			delete(f.buffers, uint64(base))
			f.local.remove(r.regions)
		}
		return r
	})
}

// release runs forget under the lock, and then closes the registration that it returns, if any.
func (f *Fabric) release(forget func() *registration) {
	f.releasing.Lock()
	defer f.releasing.Unlock()
	f.mu.Lock()
	r := forget()
	f.mu.Unlock()
	if r != nil {
		r.close()
	}
}

// Expose registers a segment for peers. Unlike the other paths, it has to wait
// for every page to exist. The caller keeps the segment alive meanwhile.
//
// A segment that has been taken up has values to serve. If it is large, peers use TCP until the NICs have it.
func (f *Fabric) Expose(s *segment.Segment) error {
	if s.Resumes() == 0 || !s.Retain() {
		return f.expose(s)
	}
	outcome, ended := make(chan error), make(chan struct{})
	late, giveUp := context.WithTimeout(context.Background(), resumeWait)
	defer giveUp()
	f.exposing.Store(s.ID(), ended)
	f.accepting.Go(func() {
		defer close(ended)
		err := errors.Join(f.expose(s), s.Release())
		select {
		case outcome <- err:
		case <-late.Done():
			if err != nil {
				f.log.Warn("cannot register a segment for RDMA, so peers reach it over TCP", "error", err)
			}
		}
	})
	select {
	case err := <-outcome:
		return err
	case <-late.Done():
		return nil
	}
}

// resumeWait is how long Expose waits for a segment that has been taken up.
const resumeWait = 500 * time.Millisecond

func (f *Fabric) expose(s *segment.Segment) error {
	began := time.Now()
	f.place(s)
	// Pinning would populate too, but in small pages and on one thread per region.
	if err := s.PopulateAll(context.Background()); err != nil {
		return fmt.Errorf("populate a segment: %w; free some memory or mount a smaller one", err)
	}
	small := s.RetryHugePages()
	r, err := f.registerVital(addressOf(s.Bytes()), uint64(s.Size()), true)
	if err != nil && small > 0 {
		return fmt.Errorf("%w. Also, %s of the segment is in small pages, and some NICs take only a few GiB of regions that have any: "+
			"reserve huge pages and set MC_STORE_USE_HUGEPAGE=1", err, size(uint64(small)))
	} else if err != nil {
		return err
	}
	for i, part := range r.regions {
		r.regions[i].Node = known(placeOfMemory(part.Address, part.Length).Node)
	}
	if s.Retain() {
		r.segment = s
	}
	f.log.Info("registered a segment for RDMA", "size", size(uint64(s.Size())), "regions", len(r.regions),
		"in_small_pages", size(uint64(small)), "ports", f.Ports(), "took", time.Since(began).Round(time.Microsecond))
	return f.keep(r, func() { f.exposed[s.ID()] = r })
}

// Withdraw undoes Expose or Publish, if it succeeded. The links that had pinned the region must have left.
func (f *Fabric) Withdraw(id transport.RegionID) {
	if ended, ok := f.exposing.LoadAndDelete(id); ok {
		<-ended.(chan struct{})
	}
	f.release(func() *registration {
		r := f.exposed[id]
		if r != nil {
			delete(f.exposed, id)
			f.published.remove(r.local)
		}
		return r
	})
}

func (f *Fabric) regionsOf(id transport.RegionID) regions {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r := f.exposed[id]; r != nil {
		return r.regions
	}
	return nil
}

func mapMemory(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

// ownMemory is a region that the fabric allocated for itself.
type ownMemory struct {
	*registration
	bytes []byte
}

func (f *Fabric) newOwnMemory(size int, remote bool) (*ownMemory, error) {
	bytes, err := mapMemory(size)
	if err != nil {
		return nil, err
	}
	r, err := f.registerVital(addressOf(bytes), uint64(size), remote)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(bytes))
	}
	return &ownMemory{r, bytes}, nil
}

func (m *ownMemory) free() {
	if m != nil {
		m.close()
		_ = unix.Munmap(m.bytes)
	}
}

func (f *Fabric) newStagingBuffer() (staging.Buffer, error) {
	bytes, err := mapMemory(stagingSize)
	if err != nil {
		return staging.Buffer{}, fmt.Errorf("%w for memory that is not registered: %w", ErrUnavailable, err)
	}
	return f.registerStaging(staging.Buffer{Bytes: bytes, Free: func() { _ = unix.Munmap(bytes) }})
}

// registerStaging takes a buffer over, and frees it if it fails.
func (f *Fabric) registerStaging(buffer staging.Buffer) (staging.Buffer, error) {
	if err := f.Register(buffer.Bytes); err != nil {
		buffer.Free()
		return staging.Buffer{}, fmt.Errorf("%w for memory that is not registered: %w", ErrUnavailable, err)
	}
	return staging.Buffer{Bytes: buffer.Bytes, Free: func() {
		f.Unregister(uintptr(addressOf(buffer.Bytes)))
		buffer.Free()
	}}, nil
}
