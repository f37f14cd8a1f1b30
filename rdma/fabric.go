// Package rdma moves bytes with one-sided READ and WRITE over reliable
// connections, straight between the caller's memory and the holder's.
//
// A Fabric is an engine's NICs and what is registered with them. A Client is the
// path to one peer: one link (a TCP connection that carries no data), and on it
// two queue pairs (channels) for each pair of ports.
//
// Invariant: the holder's queue pairs live and die with their link, and a link
// learns the keys of a region only by pinning it. So cutting a link off stops its
// writes, and no key outlives its region to reach whatever is registered next.
// See TestAFenceStopsPacketsOnTheirWay and TestWithdrawUnderLoadAndMountAgain in engine.
//
// It is a building block: apart from Settings, it may change between releases.
package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/staging"
)

const (
	// maxRegionSize is a limit of some NICs and of dma-buf (see throughDMABuf). It
	// makes large memory several regions everywhere, which then register in parallel.
	maxRegionSize = 2 << 30
	// maxQueuePairs bounds those of one engine, as initiator and target together.
	maxQueuePairs = 16384
	// maxConnecting bounds the threads that wait in the kernel for a queue pair to
	// connect. Go ends a process that has 10,000 threads.
	maxConnecting = 1024
	// Memory that is not registered goes through this many buffers at a time.
	stagingBuffers    = 3
	stagingSize       = 1 << 20
	deviceStagingSize = 4 << 20
)

var (
	// ErrNoDevice reports a host or a build on which RDMA cannot be used at all.
	ErrNoDevice = errors.New("no RDMA device")
	// ErrUnavailable reports that RDMA does not lead to the peer at present.
	// Another path may, and nothing of the failed call is still on its way.
	ErrUnavailable = errors.New("RDMA is unavailable")
)

// Fabric is safe for concurrent use.
type Fabric struct {
	settings   Settings
	topology   topology
	named      bool // the user named the devices, so none is left out
	log        *slog.Logger
	devices    []verbs.Device
	ports      []*port
	leftOut    sync.Map // the indices of devices that have refused to register a segment
	regionSize uint64
	// changes counts the events after which ports may differ.
	changes    atomic.Uint64
	queuePairs atomic.Int64
	watching   sync.WaitGroup
	// connecting has an item for each queue pair that is being connected.
	connecting chan struct{}
	// accepting counts the connects that peers have asked for, which may outlast their links, and registrations in the background.
	accepting sync.WaitGroup

	// probe is a page that peers read to test a path, and sink takes what we read.
	probe, sink            *ownMemory
	staging, deviceStaging *staging.Pool
	warnedOfStaging        atomic.Bool
	// local has the regions of registered buffers, and published those of published
	// ones, with local keys and by address. The two may overlap each other.
	local, published regionSet

	// choosing is held while a registration may leave devices out.
	choosing sync.Mutex
	// releasing is held while memory is deregistered, which can take seconds. That
	// must not be done under mu, which is needed to answer peers.
	releasing sync.Mutex

	mu      sync.Mutex
	closed  bool
	buffers map[uint64]*registration // by base address
	exposed map[transport.RegionID]*registration
	// exposing has a channel for each segment that has been taken up, which is closed when its registration has ended.
	exposing sync.Map
}

// newFabric takes over the devices.
func newFabric(devices []verbs.Device, named bool, settings Settings, layout topology, log *slog.Logger) (_ *Fabric, err error) {
	f := &Fabric{settings: settings, topology: layout, named: named, log: log, regionSize: uint64(cmp.Or(settings.MaxRegionSize, maxRegionSize)),
		buffers: map[uint64]*registration{}, exposed: map[transport.RegionID]*registration{},
		connecting: make(chan struct{}, maxConnecting)}
	f.local.Store(&regions{})
	f.published.Store(&regions{})
	f.staging = staging.NewPool(stagingBuffers, f.newStagingBuffer)
	f.deviceStaging = staging.NewPool(stagingBuffers, f.newDeviceStagingBuffer)
	if err := f.takeFit(devices); err != nil {
		return nil, err
	}
	for i := range f.devices {
		f.watching.Go(func() { f.watch(i) })
	}
	if f.probe, err = f.newOwnMemory(probeSize, true); err == nil {
		f.sink, err = f.newOwnMemory(probeSize, false)
	}
	if err != nil {
		if f.Close(); !named {
			err = fmt.Errorf("%w registers memory: %w", ErrNoDevice, err)
		}
		return nil, err
	}
	return f, nil
}

// Ports names the ports in use, as device:number.
func (f *Fabric) Ports() []string {
	var names []string
	for _, p := range f.ports {
		if slices.Contains(f.devicesInUse(), p.index) {
			names = append(names, p.name)
		}
	}
	return names
}

// admitQueuePair counts a queue pair against the cap. If it succeeds, the caller
// subtracts one from f.queuePairs when that is gone.
func (f *Fabric) admitQueuePair(device verbs.Device) error {
	limit := int64(min(maxQueuePairs, device.Limits().QueuePairs))
	if f.queuePairs.Add(1) > limit {
		f.queuePairs.Add(-1)
		return fmt.Errorf("the engine has reached its limit of %d queue pairs; name fewer devices", limit)
	}
	return nil
}

// QueuePairs returns how many queue pairs the engine may have, and how many it takes to reach a peer with as many ports.
func (f *Fabric) QueuePairs() (inAll, perPeer int) {
	inAll = maxQueuePairs
	for _, device := range f.devices {
		inAll = min(inAll, device.Limits().QueuePairs)
	}
	return inAll, channelsPerPair * len(f.ports)
}

// connectQueuePair connects q, unless ctx ends before its turn comes.
//
// It can block for a second or more, and cannot be interrupted: on RoCE the kernel
// looks up the peer's MAC address here. So no call and no link may depend on its return.
func (f *Fabric) connectQueuePair(ctx context.Context, q verbs.QueuePair, path verbs.Path) error {
	select {
	case f.connecting <- struct{}{}:
		defer func() { <-f.connecting }()
		return q.Connect(path)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Close frees every registration. The clients and served links must have ended.
func (f *Fabric) Close() {
	f.accepting.Wait()
	f.staging.Close()
	f.deviceStaging.Close()
	f.probe.free()
	f.sink.free()
	f.releasing.Lock()
	defer f.releasing.Unlock()
	f.mu.Lock()
	f.closed = true
	for _, r := range f.buffers {
		r.close()
	}
	for _, r := range f.exposed {
		r.close()
	}
	clear(f.buffers)
	clear(f.exposed)
	f.mu.Unlock()
	for _, p := range f.ports {
		p.retire()
	}
	closeAll(f.devices)
	f.watching.Wait()
}
