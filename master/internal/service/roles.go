// This file answers the clients that look for a leader. A question for the role may be held until this
// member serves. The client then hears of that at once, and need not ask often during the election.

package service

import (
	"context"
	"net"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

// answerRoles serves a new lane for as long as it asks only for the role. It returns the first other request,
// or nil at the connection's end. It waits in Go's own poller, since to spin for each of a crowd's
// questions, as a socket.Conn does, would take the processors from the election.
func (s *Service) answerRoles(conn net.Conn, framer *wire.Framer, place *socket.Place) *wire.Request {
	defer context.AfterFunc(s.closed, func() { _ = conn.Close() })()
	for {
		_ = conn.SetDeadline(time.Now().Add(socket.IdleTimeout))
		request := receive(framer, place)
		if request == nil || request.Kinds() > 0 {
			return request
		}
		if request.Hold {
			s.holdUntilServing()
		}
		if framer.Send(&wire.Reply{Role: s.Role()}) != nil {
			return nil
		}
	}
}

// takeovers tells those who wait that this member may have begun to serve.
type takeovers struct {
	mu   sys.Mutex
	next chan struct{}
}

// await returns a channel that the next call of announce closes.
func (t *takeovers) await() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.next == nil {
		t.next = make(chan struct{})
	}
	return t.next
}

func (t *takeovers) announce() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.next != nil {
		close(t.next)
		t.next = nil
	}
}

// holdUntilServing returns once this member serves, or after wire.RoleHold.
func (s *Service) holdUntilServing() {
	takeover, term := s.takeovers.await(), s.log.ElectedTerm()
	s.mu.Lock()
	serving := s.unavailable() == nil && s.state.Leader().Term() == term
	s.mu.Unlock()
	if !serving {
		select {
		case <-takeover:
		case <-s.closed.Done():
		case <-time.After(wire.RoleHold):
		}
	}
}
