// This file has the connections that carry the lanes' calls to one leader.
//
// A call takes any line that is idle, and opens another if none is. A master that is short of descriptors
// keeps one line of each client, and refuses or closes the others. So the loss of a line says nothing
// about the leader while another is left: the call then queues for that one.

package masterlink

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// deadlineSlack lets calls in quick succession share a deadline. Each new one costs the connection a needless wake-up.
	deadlineSlack = 100 * time.Millisecond
	// For crampedFor after a line was lost, one new line is tried in each crampedDial. In a full master each
	// new line costs another client one, so to open them freely would keep all clients dialling.
	crampedFor  = 10 * time.Second
	crampedDial = time.Second
	// spareIdle is how long a line is kept unused, unless it is the only one.
	spareIdle = 10 * time.Second
)

// line is a connection under socket.ProtoLane. It carries one call at a time, on the caller's own thread.
type line struct {
	socket.Slot[*socket.Conn]
	framer   *wire.Framer
	deadline time.Time // of the connection
	used     time.Time
}

// lines is safe for concurrent use. The lanes bound the number of its borrowers, and so of its lines.
type lines struct {
	mu      sys.Mutex
	open    int          // those that are idle or lent
	idle    []*line      // in the order in which they came back
	waiting []chan *line // oldest first; empty unless idle is
	// lost is when a line was last lost while others were left, and nextDial is when another may be opened.
	lost, nextDial time.Time
}

// call sends a request until a line carries it or the last line has failed. It returns how often it tried.
func (ls *lines) call(ctx context.Context, ld *leader, request *wire.Request, deadline time.Time) (_ *wire.Reply, tries int, _ error) {
	for {
		now := time.Now()
		if tries == 0 && deadline.Sub(now) < attemptTimeout {
			deadline = now.Add(attemptTimeout)
		}
		ln, err := ls.take(ctx, ld.term, deadline)
		if err != nil {
			return nil, tries, err
		}
		tries++
		ln.used = now
		reply, err := ln.call(ctx, ld, request, deadline)
		// A timeout is different: the leader may be frozen, and each other line would take as long to tell.
		failed := err != nil && ctx.Err() == nil && ld.term.Err() == nil
		lost := failed && !isTimeout(err)
		if failed && !lost {
			ls.closeUnusedSince(now)
		}
		if othersLeft := ls.put(ln, lost); !lost || !othersLeft || time.Until(deadline) <= 0 {
			return reply, tries, err
		}
	}
}

func isTimeout(err error) bool {
	return errors.Is(err, socket.ErrStalled) || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
}

// take lends a line, which may have yet to connect. The one that came back last is lent first, so that
// light use keeps to a single line, on which the master is still awake.
func (ls *lines) take(ctx, term context.Context, deadline time.Time) (*line, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if last := len(ls.idle) - 1; last >= 0 {
		ln := ls.idle[last]
		ls.idle = ls.idle[:last]
		return ln, nil
	}
	if ln := ls.add(); ln != nil {
		return ln, nil
	}
	turn := make(chan *line, 1)
	ls.waiting = append(ls.waiting, turn)
	defer func() {
		ls.waiting = slices.DeleteFunc(ls.waiting, func(other chan *line) bool { return other == turn })
	}()
	for {
		wake := time.After(min(time.Until(ls.nextDial), time.Until(deadline)))
		ls.mu.Unlock()
		var ln *line
		select {
		case ln = <-turn:
		case <-wake:
		case <-ctx.Done():
		case <-term.Done():
		}
		ls.mu.Lock()
		switch {
		case ln != nil:
			return ln, nil
		case len(turn) > 0:
			return <-turn, nil
		case ctx.Err() != nil || term.Err() != nil || time.Until(deadline) <= 0:
			return nil, errQueued
		}
		if ln := ls.add(); ln != nil {
			return ln, nil
		}
	}
}

// add returns a new line, or nil if it is too soon for one. The caller holds ls.mu.
func (ls *lines) add() *line {
	now := time.Now()
	if now.Before(ls.nextDial) {
		return nil
	}
	if now.Sub(ls.lost) < crampedFor {
		ls.nextDial = now.Add(crampedDial)
	}
	ls.open++
	return &line{}
}

// put takes a line back, and drops it if it has no connection. lost says that the master or the network
// has ended or refused that. It reports whether other lines are left.
func (ls *lines) put(ln *line, lost bool) (othersLeft bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	othersLeft = ls.open > 1
	if !ln.Connected() {
		if ls.open--; othersLeft {
			if lost {
				ls.lost = time.Now()
				ls.nextDial = ls.lost.Add(crampedDial)
			}
			return true
		}
		// With no line left, there is none to wait for.
		if ls.lost, ls.nextDial = (time.Time{}), (time.Time{}); len(ls.waiting) == 0 {
			return false
		}
		ln = ls.add()
	}
	if len(ls.waiting) > 0 {
		ls.waiting[0] <- ln
		ls.waiting = ls.waiting[1:]
	} else {
		ls.idle = append(ls.idle, ln)
	}
	return othersLeft
}

// closeIdleSpares closes the lines that have been unused for spareIdle, except for the one that was used last.
func (ls *lines) closeIdleSpares() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for len(ls.idle) > 0 && ls.open > 1 && time.Since(ls.idle[0].used) >= spareIdle {
		ls.idle[0].Disconnect()
		ls.idle = slices.Delete(ls.idle, 0, 1)
		ls.open--
	}
}

// closeUnusedSince closes the idle lines that have begun no call after then. What has silenced one line, such as a
// firewall that has lost its state, may have silenced them too, and a call has no time to wait out each in turn.
func (ls *lines) closeUnusedSince(then time.Time) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.idle = slices.DeleteFunc(ls.idle, func(ln *line) bool {
		if ln.used.After(then) {
			return false
		}
		ln.Disconnect()
		ls.open--
		return true
	})
}

// call leaves the line without a connection if it fails.
func (ln *line) call(ctx context.Context, ld *leader, request *wire.Request, deadline time.Time) (*wire.Reply, error) {
	if !ln.Connected() {
		if err := ln.Connect(ctx, ld.term, ld.dialLine); err != nil {
			return nil, err
		}
		ln.framer = wire.NewFramer(ln.Conn)
	}
	if conn := ln.Conn; ctx.Done() != nil {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		defer func() {
			if !stop() {
				ln.Disconnect()
			}
		}()
	}
	// The stall timeout alone would let a trickle of bytes go on for ever.
	if spare := ln.deadline.Sub(deadline); spare < 0 || spare > deadlineSlack {
		ln.deadline = deadline.Add(deadlineSlack)
		_ = ln.Conn.SetDeadline(ln.deadline)
	}
	reply, err := exchange(ln.framer, request)
	if err != nil {
		ln.Disconnect()
		return nil, err
	}
	return reply, nil
}

func (ld *leader) dialLine(ctx context.Context) (*socket.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	dialled, err := ld.dial(ctx, socket.ProtoLane)
	if err != nil {
		return nil, err
	}
	conn, err := socket.Wrap(dialled)
	if err == nil {
		conn.SetStallTimeout(attemptTimeout)
	}
	return conn, err
}
