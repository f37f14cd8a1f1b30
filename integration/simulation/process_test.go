//go:build simulation

package simulation

import (
	"cmp"
	"context"
	"net"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/sys"
)

// A goroutine inherits its profiler labels from the one that starts it. So the labels
// tell which process a goroutine belongs to, also inside Raft and gRPC.
//
//go:linkname labels runtime/pprof.runtime_getProfLabel
func labels() unsafe.Pointer

var processes sync.Map // by labels()

func init() {
	sys.Simulated = func() sys.Process {
		if p, known := processes.Load(labels()); known {
			return p.(*process)
		}
		return stray{}
	}
}

// stray is the process of a goroutine that a timer has started. It never pauses, and its other
// methods panic. Code that needs them there must use a goroutine that sleeps instead.
type stray struct{ sys.Process }

func (stray) Pause() {}

// process is one life of a node. It implements sys.Process.
//
// A goroutine cannot be killed. So a dead process is cut off from the network and the disk,
// and then closes in the usual way, unseen.
type process struct {
	*node
	number int // unique in the cluster
	bootID string
	disk   disk
	// clock is that of the boot in which it started. If a dead process saw the next boot's, its time
	// would go back while it closes.
	clock *atomic.Pointer[clock]
	// life ends when the process is to close, and ended is closed once it has.
	life  context.Context
	end   context.CancelFunc
	ended chan struct{}
	// client is set once a holder or a caller has joined.
	client atomic.Pointer[client.Client]

	dead, leads atomic.Bool
	thawed      atomic.Pointer[chan struct{}] // nil unless frozen
	pauses      atomic.Pointer[pauses]
	losesSYN    atomic.Bool // its next dial has to wait until the kernel repeats the first packet
}

// enter makes the calling goroutine, and all that it starts, part of p.
func (p *process) enter() {
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("process", p.name)))
	key := labels()
	processes.Store(key, p)
	p.cluster.locked(func() { p.cluster.labels = append(p.cluster.labels, key) })
}

func (p *process) Pause() { p.pause(false) }

func (p *process) pause(atClockRead bool) {
	if s := p.pauses.Load(); s != nil && s.atClockReads == atClockRead {
		time.Sleep(s.next())
	}
	p.awaitThaw()
}

func (p *process) awaitThaw() {
	if thawed := p.thawed.Load(); thawed != nil {
		<-*thawed
	}
}

// Now may pause after it has read the clock, so the caller gets a time that has passed.
func (p *process) Now() sys.Time {
	now := p.clock.Load().now()
	p.pause(true)
	return now
}

func (p *process) BootID() string {
	if p.cluster.oneMachine {
		return "shared"
	}
	return p.bootID
}

func (p *process) Listen(network, address string) (net.Listener, error) {
	if p.dead.Load() {
		return nil, syscall.ENETDOWN
	}
	return p.Host.Listen(network, address)
}

func (p *process) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if p.awaitThaw(); p.dead.Load() {
		return nil, syscall.ENETDOWN
	}
	if p.losesSYN.Swap(false) {
		select {
		case <-time.After(time.Second + ms):
		case <-ctx.Done():
		}
	}
	conn, err := p.Host.DialContext(ctx, network, address)
	if err == nil && p.dead.Load() {
		_ = conn.Close()
		return nil, syscall.ENETDOWN
	}
	return conn, err
}

func (p *process) Inspect(part any) {
	if !p.dead.Load() {
		p.cluster.observer.inspect(p, part)
	}
}

func (p *process) Limit(name string, usual int) int { return cmp.Or(p.cluster.limits[name], usual) }

// clock is a host's. It read base at the true time since, and runs at rate.
type clock struct {
	base  sys.Time
	since time.Time
	rate  float64
}

// slowestClock is the lowest rate. Timers keep true time, so no rate is above 1, and any
// two clocks, that of the timers too, are within the 5% that the store assumes.
const slowestClock = 1 / 1.05

func (c *clock) now() sys.Time {
	return c.base.Add(time.Duration(float64(time.Since(c.since)) * c.rate))
}
