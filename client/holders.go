package client

import (
	"context"
	"sync/atomic"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

// holder is a segment or a disk, and the way to it. Every client has one for each in the fleet and uses few of
// them, so the way is made at first use.
type holder struct {
	*wire.Segment
	owner *session
	disk  bool // Region is then the id of the disk
	// nearness is 2 for the client's own segment, 1 on its host, else 0.
	nearness int
	// down and slow make calls go round the holder. See health.go.
	down, slow trouble

	contact atomic.Pointer[contact] // nil until first use; set under mu
	mu      sys.Mutex
	closed  bool
}

// contact is what a holder has once it is used. It lasts as long as the holder, since the peer remembers the writes
// that have failed. The engine decides for how long the peer stays connected.
type contact struct {
	peer    *engine.Peer
	mounted context.Context
	unmount context.CancelFunc
}

func (s *session) newHolder(seg *wire.Segment, here string) *holder {
	h := &holder{Segment: seg, owner: s}
	switch {
	case seg.Address == s.client.Name():
		h.nearness = 2
	case seg.Host == here:
		h.nearness = 1
	}
	return h
}

func (h *holder) peer() *engine.Peer { return h.use().peer }

// mounted ends once the segment or the session is gone.
func (h *holder) mounted() context.Context { return h.use().mounted }

// lastPath is engine.Peer.LastPath, and does not count as a use.
func (h *holder) lastPath() engine.Path {
	if c := h.contact.Load(); c != nil {
		return c.peer.LastPath()
	}
	return ""
}

// use returns the holder's contact. That of a holder which is closed is closed too.
func (h *holder) use() *contact {
	if c := h.contact.Load(); c != nil {
		return c
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.contact.Load() == nil {
		s := h.owner
		c := &contact{peer: s.client.engine.Peer(h.Address, transport.Writer{Cluster: s.ref.Cluster, Session: s.ref.Id})}
		if c.mounted, c.unmount = context.WithCancel(s.life); h.closed {
			c.close()
		}
		h.contact.Store(c)
	}
	return h.contact.Load()
}

func (h *holder) close() {
	h.mu.Lock()
	h.closed = true
	c := h.contact.Load()
	h.mu.Unlock()
	if c != nil {
		c.close()
	}
}

func (c *contact) close() {
	c.unmount()
	c.peer.Close()
}
