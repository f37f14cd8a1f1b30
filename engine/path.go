package engine

import (
	"context"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// Path names a way to a peer.
type Path string

// The paths, in order of preference.
const (
	PathOwn          Path = "own"
	PathSharedMemory Path = "shm"
	PathRDMA         Path = "rdma"
	PathTCP          Path = "tcp"
)

// paths lists how each path is started, best first. The last reaches every peer.
// A path that serves peers on the engine's port adds its handler to handlers.
var paths = []func(e *Engine, handlers socket.Handlers) (driver, error){
	startOwn,
	startSharedMemory,
	startRDMA,
	startTCP,
}

// driver is the part of a path that an engine has once.
type driver struct {
	name Path
	// reach returns a carrier to a peer, or nil if this path does not lead there. Either
	// way, why is the path's share of what Route reports. An error fails the call.
	reach func(p *Peer, holder link.Identity) (c carrier, why string, err error)
	// registrar is nil unless the path must know of memory ahead of its use.
	registrar registrar
	// maxPeers, if not 0, is how many peers the path can keep connected.
	maxPeers int
	// stop, if not nil, is called once the peers are closed and the links have ended.
	stop func()
}

// registrar is told of the engine's memory. A nil device stands for the host's memory.
// Unregister and Withdraw may also name memory that it does not have.
type registrar interface {
	RegisterDevice(buf []byte, device *gpu.Device) error
	Unregister(base uintptr)
	Expose(s *segment.Segment) error
	Publish(id transport.RegionID, buf []byte, device *gpu.Device) error
	Withdraw(id transport.RegionID)
}

// carrier is one path to one peer. It is safe for concurrent use.
type carrier interface {
	// MoveDevice is transport.Mover's Move for ranges that are all in the memory of
	// device, or all in the host's if that is nil.
	MoveDevice(ctx context.Context, op transport.Op, device *gpu.Device, ranges []transport.Range) error
	// Prepare does ahead of time what the first transfer with a region would have to.
	Prepare(ctx context.Context, id transport.RegionID) error
	// Disconnect lets go of what the carrier has open, without waiting. No call is in progress, and the next connects again.
	Disconnect()
	// Close is called when the route is given up, perhaps while calls are in progress.
	Close()
	// judge says what an error of this carrier's means for the route.
	judge(err error) verdict
}

// detouring is a carrier that sends transfers over TCP while its own path is down.
type detouring interface {
	// detoured reports whether the latest transfer took TCP.
	detoured() bool
	// probe returns why a transfer would take TCP now, or "" if it would not.
	probe(ctx context.Context) (why string, err error)
}

// verdict is what follows a failed call. It may be made again only if none of its bytes is still on its way.
type verdict int

const (
	// keepRoute fails the call, which would fare no better on another route.
	keepRoute verdict = iota
	// dropRoute fails the call, and has the next one choose a route anew.
	dropRoute
	// retryAnew chooses a route anew and makes the call again. After a second such
	// failure of one call, the choice leaves the path out.
	retryAnew
	// retryWithout makes the call again, and leaves the path out for as long as the Peer lives.
	retryWithout
)

// judgeNetwork is the verdict of a path that reaches other hosts. If the holder did
// not answer, whoever answers at its address next may offer a better path.
func judgeNetwork(err error) verdict {
	if transport.IsRefusal(err) {
		return keepRoute
	}
	return dropRoute
}

// explained is an error that names its own cure, so that Peer.explain adds none.
type explained struct{ error }

func (e explained) Unwrap() error { return e.error }
