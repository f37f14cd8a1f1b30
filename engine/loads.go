package engine

import "net"

// HandleLoads gives the store's disk tier the connections that come for it on
// this engine's port. With nil they are closed. It is not part of the stable API.
func (e *Engine) HandleLoads(serve func(net.Conn)) { e.loads.Store(&serve) }

func (e *Engine) serveLoads(conn net.Conn) {
	if serve := e.loads.Load(); serve != nil && *serve != nil {
		(*serve)(conn)
	} else {
		_ = conn.Close()
	}
}
