package masterlink

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

// These causes name their own cure.
var (
	errStalled  = errors.New("hangs or is very slow; see that master's log")
	errUnformed = errors.New("is in no group yet; a new group forms only once all of its members run, so start any that is missing")
	errQueued   = errors.New("this client's earlier calls have not been answered; the master is stalled or overloaded")
)

// leader is a member that said it serves.
type leader struct {
	route
	role      *wire.Role // as it said when it was found
	localHost string
	// term ends when a search finds another leader, or this one in a later term or by another route. That
	// closes the connections to it.
	term    context.Context
	endTerm context.CancelFunc
	lines   *lines

	control     *grpc.ClientConn
	keepControl func() bool // stops the end of the term from closing it
}

// search is shared by all the calls that wait for a leader.
type search struct {
	began   time.Time
	found   chan struct{}
	failure atomic.Pointer[error] // the latest
	// longestPause is the most that a poll backs off.
	longestPause time.Duration

	// A Caller that never had a leader gives up once most of those asked have denied it.
	// After that, a denial counts as an outage like any other: the token may be being changed.
	asked, denials atomic.Int32
	denied         context.Context
	deny           context.CancelCauseFunc
}

// awaitLeader returns a leader that is not in doubt. Once a search has outlasted
// the timeout, calls fail at once, so that an outage does not stall each of them.
func (c *Caller) awaitLeader(ctx context.Context, deadline time.Time) (*leader, error) {
	for c.life.Err() == nil {
		c.mu.Lock()
		if c.leader == nil {
			c.startSearch()
		}
		ld, s := c.leader, c.search
		c.mu.Unlock()
		if s == nil {
			return ld, ctx.Err()
		}
		select {
		case <-s.found:
		case <-s.denied.Done():
			return nil, context.Cause(s.denied)
		case <-c.life.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(max(retryPause, min(time.Until(deadline), c.timeout-time.Since(s.began)))):
			return nil, c.unavailable(*s.failure.Load())
		}
	}
	return nil, ErrClosed
}

// doubt starts a search, unless one has ended since ld was found. long says that the call had waited long.
func (c *Caller) doubt(ld *leader, long bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if long && ld.term.Err() == nil {
		c.detour = detourAround(ld)
	}
	if c.leader == ld {
		c.startSearch()
	}
}

// startSearch polls the given addresses, the last known members, and any member that
// an answer names. The caller holds c.mu.
func (c *Caller) startSearch() {
	if c.search != nil {
		return
	}
	s, silence := &search{began: time.Now(), found: make(chan struct{}), longestPause: longestPause(c.interval)}, errors.New("no reply")
	s.failure.Store(&silence)
	s.denied, s.deny = context.WithCancelCause(context.Background())
	if c.leader != nil {
		s.denied = context.Background() // It never ends.
	}
	c.search = s
	ctx, cancel := context.WithCancel(c.life)
	asked := map[string]bool{}
	var ask func(addresses []string) // with c.mu held
	ask = func(addresses []string) {
		var fresh []string
		for _, address := range addresses {
			if !asked[address] {
				asked[address], fresh = true, append(fresh, address)
			}
		}
		s.asked.Add(int32(len(fresh)))
		for _, address := range fresh {
			p := &poll{search: s, direct: route{address: address, dialer: c.dialer}}
			p.heard = func(answer *leader) {
				c.mu.Lock()
				defer c.mu.Unlock()
				ask(wire.Addresses(answer.role.Members))
				if answer.role.Serving && c.search == s && (!c.detour.avoids(answer) || time.Since(s.began) >= detourWait) {
					c.follow(answer)
					c.members, c.search = wire.Addresses(answer.role.Members), nil
					close(s.found)
					cancel()
				}
			}
			go p.run(ctx)
		}
	}
	ask(slices.Concat(c.seeds, c.members))
}

// follow makes ld the leader. If it is the same as before, the calls on its lanes
// go on, since they may only be slow. The gRPC connection is always replaced:
// it may be what failed, and a new one starts without gRPC's back-off.
func (c *Caller) follow(ld *leader) {
	old := c.leader
	if old != nil && old.keepControl() {
		_ = old.control.Close()
	}
	if old != nil && old.address == ld.address && old.relayed == ld.relayed && old.role.Term == ld.role.Term {
		ld.term, ld.endTerm, ld.lines = old.term, old.endTerm, old.lines
	} else {
		if old != nil {
			old.endTerm()
		}
		ld.term, ld.endTerm = context.WithCancel(c.life)
		ld.lines = &lines{}
		if ld.relayed {
			go c.seekDirectRoute(ld)
		}
	}
	// This fails only on options that are wrong, and these are constant. It connects at the first call, and again
	// after the master has closed an idle connection. gRPC's own idle timer is off, since what a timer starts
	// belongs to no process of a simulation.
	ld.control, _ = grpc.NewClient("passthrough:///master", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxControlReply)), grpc.WithIdleTimeout(0),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return ld.dial(ctx, socket.ProtoControl)
		}))
	ld.keepControl = context.AfterFunc(ld.term, func() { _ = ld.control.Close() })
	c.leader = ld
}
