// This file serves the connections that carry heartbeats. They are all that an idle fleet costs its master.
// The answers are made in heartbeat.go.

package service

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// beatsTimeout ends a connection on which no heartbeat has come, or whose client does not take its reply.
	beatsTimeout = time.Minute
	// clumps is the number of moments in each interval at which heartbeats are asked to arrive. To be woken
	// costs a master more than to answer. With fewer, a clump would hold up the calls that arrive during it.
	clumps = 10
)

// serveHeartbeats answers one client's heartbeats. Unlike a lane, it waits in Go's own poller: the next
// heartbeat is far off, so to spin or to block a thread for it would be in vain.
func (s *Service) serveHeartbeats(conn net.Conn, place *socket.Place) {
	conn = socket.Quiet(conn)
	defer conn.Close()
	defer context.AfterFunc(s.closed, func() { _ = conn.Close() })()
	place.GiveWayAfter(usualGrace)
	var deadline time.Time
	for framer := wire.NewHeartbeatFramer(conn, wire.MaxControlRequest); ; {
		if time.Until(deadline) < beatsTimeout/2 {
			deadline = time.Now().Add(beatsTimeout)
			_ = conn.SetDeadline(deadline)
		}
		request := &wire.HeartbeatRequest{}
		err := framer.Receive(request)
		if errors.Is(err, wire.ErrFrame) {
			_ = framer.Send(refuse(err))
		}
		if place.Use(); err != nil || framer.Send(s.answerHeartbeat(request)) != nil {
			return
		}
	}
}

func (s *Service) answerHeartbeat(request *wire.HeartbeatRequest) *wire.Reply {
	reply, err := s.heartbeat(request)
	if err != nil {
		return refuse(err)
	}
	// The client sleeps for the interval from now. Shorten that, so that it ends at the start of a clump.
	if step := reply.IntervalNs / clumps; step > 0 {
		reply.IntervalNs -= time.Now().UnixNano() % step
	}
	return &wire.Reply{Heartbeat: reply}
}
