// This file asks one master for its role, again and again, on behalf of a search.
//
// Thousands of clients lose a leader at the same moment, and the masters that they then ask are busy with an
// election. So a poll keeps its connection, and lets the master hold each question until it serves. A master
// of release 0.1.0 holds none, and is asked often instead.

package masterlink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// Questions on one connection are fastPoll apart or more for the first fastPeriod of a search, while
	// an election may be about to end. After that they are slowPoll apart, as connections always are.
	fastPoll   = 25 * time.Millisecond
	slowPoll   = 250 * time.Millisecond
	deniedPoll = time.Second // longer, since the master logs each denial
	fastPeriod = 3 * time.Second
	// A master in a crowd hangs up on those who are slow to greet, and their dialling is what keeps them slow. So
	// while it hangs up each time, the pause between connections doubles up to crowdedPoll; see longestPause.
	crowdedPoll = 2 * time.Second
	// pollJitter varies each pause, so that clients who lost the leader together do not ask in step.
	pollJitter = 0.15
	// pollConnection is how long a connection is kept. The next resolves the name anew, which may lead to another master by then.
	pollConnection = 5 * time.Second
)

// poll is the part of a search that asks one address.
type poll struct {
	*search
	direct route
	heard  func(*leader)

	// followed is the term in which the master was last heard to follow a leader, or 0. relayDue is when to
	// ask that leader through it.
	followed uint64
	relayDue time.Time
	relaying atomic.Bool
}

// longestPause bounds the back-off of a client whose heartbeats are due at that interval, or 0 if it has had none yet.
// A client that has joined must not pause for so long that it counts as silent.
func longestPause(interval time.Duration) time.Duration {
	if interval == 0 {
		return crowdedPoll
	}
	return min(max(slowPoll, 2*interval), crowdedPoll)
}

// run asks until ctx ends.
func (p *poll) run(ctx context.Context) {
	for counted, afterHangUp := false, slowPoll; ctx.Err() == nil; {
		dialled, pause := time.Now(), slowPoll
		answered, err := p.converse(ctx)
		// That a new group lacks a member says more than that the member refuses connections.
		if err != nil && (answered || !errors.Is(*p.failure.Load(), errUnformed)) {
			p.failure.Store(&err)
		}
		if !answered && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
			pause, afterHangUp = afterHangUp, min(2*afterHangUp, p.longestPause)
		} else {
			afterHangUp = slowPoll
		}
		if errors.Is(err, socket.ErrDenied) {
			if !counted && 2*p.denials.Add(1) > p.asked.Load() {
				p.deny(err)
			}
			counted, pause = true, deniedPoll
		}
		pauseSince(ctx, dialled, pause)
	}
}

// converse asks on one connection, and reports whether it has had any answer.
func (p *poll) converse(ctx context.Context) (answered bool, _ error) {
	conn, err := p.direct.openForRoles(ctx)
	if err != nil {
		return false, err
	}
	defer conn.close()
	// The first question is not held, since its answer names the other members.
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < pollConnection; answered = true {
		asked := time.Now()
		role, err := conn.ask(answered)
		if err != nil {
			return answered, err
		}
		p.heard(&leader{route: p.direct, role: role, localHost: conn.localHost})
		err = notServing(p.direct.address, role)
		p.failure.Store(&err)
		p.considerRelay(ctx, role)
		if time.Since(p.began) < fastPeriod {
			pauseSince(ctx, asked, fastPoll)
		} else {
			pauseSince(ctx, asked, slowPoll)
		}
	}
	return answered, nil
}

// considerRelay asks the master's leader through it, if that leader has had relayAfter to answer the search by itself.
func (p *poll) considerRelay(ctx context.Context, role *wire.Role) {
	switch {
	case !role.Following || !role.Offers(wire.Feature_FEATURE_RELAY):
		p.followed = 0
	case p.followed != role.Term:
		p.followed, p.relayDue = role.Term, time.Now().Add(relayAfter)
	case time.Until(p.relayDue) <= 0 && !p.relaying.Swap(true):
		p.relayDue = time.Now().Add(relayEvery)
		// That leader may be frozen, and the poll must go on, since this follower may be the next.
		go func() {
			defer p.relaying.Store(false)
			p.direct.relay(ctx, p.heard)
		}()
	}
}

// pauseSince returns once about pause has passed since then, or ctx has ended.
func pauseSince(ctx context.Context, then time.Time, pause time.Duration) {
	pause += time.Duration(float64(pause) * pollJitter * (2*rand.Float64() - 1))
	_ = sys.Sleep(ctx, pause-time.Since(then))
}

// notServing says why a master that answers is of no use.
func notServing(address string, role *wire.Role) error {
	switch {
	case role.Stalled():
		return fmt.Errorf("the disk of %s %w", address, errStalled)
	case role.LastIndex == 0 && len(role.Peers) > 1:
		return fmt.Errorf("%s, of the peers %v, %w", address, role.Peers, errUnformed)
	case role.Following:
		return fmt.Errorf("%s follows a leader that does not answer this host", address)
	}
	return fmt.Errorf("%s is starting, or its group has no majority", address)
}

// AskRole asks the master at an address for its role, on a connection of its own.
// It also returns the address of this host that reached it.
func AskRole(ctx context.Context, address string, dialer socket.Dialer) (role *wire.Role, localHost string, err error) {
	return route{address: address, dialer: dialer}.askRole(ctx)
}

func (r route) askRole(ctx context.Context) (role *wire.Role, localHost string, err error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	conn, err := r.openForRoles(ctx)
	if err != nil {
		return nil, "", err
	}
	defer conn.close()
	role, err = conn.ask(false)
	return role, conn.localHost, err
}

// roleConn is a connection for questions about a master's role.
type roleConn struct {
	conn               net.Conn
	framer             *wire.Framer
	address, localHost string
	keep               func() bool // stops the end of the context from closing it
}

// openForRoles returns a connection that the end of ctx closes.
func (r route) openForRoles(ctx context.Context) (*roleConn, error) {
	dialling, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	conn, err := r.dial(dialling, socket.ProtoLane)
	if err != nil {
		return nil, err
	}
	c := &roleConn{conn: conn, framer: wire.NewFramer(conn), address: r.address, keep: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	if c.localHost, _, err = net.SplitHostPort(conn.LocalAddr().String()); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *roleConn) ask(hold bool) (*wire.Role, error) {
	_ = c.conn.SetDeadline(time.Now().Add(attemptTimeout))
	reply, err := exchange(c.framer, &wire.Request{Hold: hold})
	if err == nil && reply.Role == nil {
		err = fmt.Errorf("%s did not give its role", c.address)
	}
	if err != nil {
		return nil, err
	}
	return reply.Role, nil
}

func (c *roleConn) close() {
	c.keep()
	_ = c.conn.Close()
}
