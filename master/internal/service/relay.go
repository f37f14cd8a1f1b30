package service

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
)

// relayTimeout bounds a relay's dial and each of its writes. The client has given up by then.
const relayTimeout = 10 * time.Second

// relay returns a handler that passes a connection on to this member's leader as protocol p, for a
// client that cannot reach the leader itself. It hangs up if this member follows nobody.
//
// The port has checked the client's credentials, and the leader checks this member's. A connection
// takes at most one such hop, since p is not a relayed protocol, and it goes only to a member.
func (s *Server) relay(p socket.Protocol, grace time.Duration) func(net.Conn, *socket.Place) {
	return func(client net.Conn, place *socket.Place) {
		life, hangUp := context.WithCancel(s.closed)
		defer hangUp()
		context.AfterFunc(life, func() { _ = client.Close() })
		place.EndWith(hangUp)
		place.GiveWayAfter(grace)
		address := s.node.LeaderAddress()
		if address == "" || !place.Grow() {
			return
		}
		ctx, cancel := context.WithTimeout(life, relayTimeout)
		defer cancel()
		leader, err := s.Dialer().Dial(ctx, address, p)
		if err != nil {
			return
		}
		context.AfterFunc(life, func() { _ = leader.Close() })
		pass := func(to, from net.Conn) {
			defer hangUp()
			_, _ = io.Copy(boundedWriter{to}, from)
		}
		go pass(client, leader)
		pass(leader, place.Watch(client))
	}
}

// boundedWriter keeps an end that has frozen from holding the relay for ever.
type boundedWriter struct{ conn net.Conn }

func (w boundedWriter) Write(p []byte) (int, error) {
	_ = w.conn.SetWriteDeadline(time.Now().Add(relayTimeout))
	return w.conn.Write(p)
}
