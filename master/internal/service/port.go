// This file says who serves each protocol of a master's port, and which connections give way when the port
// is out of descriptors. The port has room for two connections of every client that may join (see
// admission.go), and for more besides. So a client can always have its heartbeats and one lane.

package service

import (
	"net"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
)

// A connection gives way to a new one after it has been unused for the grace of its kind; see socket.Place.
const (
	// spareGrace is for a session's further lanes. Their calls can queue for its first.
	spareGrace = 0
	// usualGrace outlasts the interval of heartbeats, so a connection that carries them stays,
	// over gRPC and through a relay too.
	usualGrace = time.Second
	// firstLaneGrace keeps a crowd of newcomers from taking a client's only lane between two of its calls.
	// It has an end, since the client may have frozen and been expired.
	firstLaneGrace = time.Minute
)

// Handlers returns the handlers of a master's port. control takes the connections for gRPC.
func (s *Server) Handlers(control func(net.Conn)) socket.PlacedHandlers {
	return socket.PlacedHandlers{
		socket.ProtoRaft: func(conn net.Conn, _ *socket.Place) { s.node.ServeRaft(conn) },
		socket.ProtoControl: func(conn net.Conn, place *socket.Place) {
			place.GiveWayAfter(usualGrace)
			control(place.Watch(conn))
		},
		socket.ProtoLane:             s.serveLane,
		socket.ProtoHeartbeat:        s.serveHeartbeats,
		socket.ProtoRelayedControl:   s.relay(socket.ProtoControl, usualGrace),
		socket.ProtoRelayedHeartbeat: s.relay(socket.ProtoHeartbeat, usualGrace),
		// A relay does not read what it passes on, so it cannot tell a first lane from a spare one.
		socket.ProtoRelayedLane: s.relay(socket.ProtoLane, spareGrace),
	}
}

// firstLanes knows one lane of each session, which is the last of its lanes to give way. It goes by the
// sessions that calls name, so it serves clients of every release.
type firstLanes struct {
	mu        sys.Mutex
	bySession map[uint64]*socket.Place
}

// standing is what one lane is to its session.
type standing struct {
	place   *socket.Place
	session uint64 // 0 until a call has been answered for one
	first   bool
}

// rank sets a lane's grace, once it has carried a call of a live session. A spare lane
// becomes the first at its next call after the first has closed.
func (f *firstLanes) rank(lane *standing, session uint64) {
	if lane.first && lane.session == session {
		return
	}
	f.leave(lane)
	f.mu.Lock()
	if lane.first = f.bySession[session] == nil; lane.first {
		if f.bySession == nil {
			f.bySession = map[uint64]*socket.Place{}
		}
		f.bySession[session] = lane.place
	}
	f.mu.Unlock()
	if lane.first {
		lane.place.GiveWayAfter(firstLaneGrace)
	} else if lane.session != session {
		lane.place.GiveWayAfter(spareGrace)
	}
	lane.session = session
}

func (f *firstLanes) leave(lane *standing) {
	if lane.first {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.bySession, lane.session)
	}
}
