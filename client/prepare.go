// This file decides which holders a client connects to ahead of its calls. It reaches all others at first use.
//
// Connecting takes a few round trips, and on RDMA some milliseconds. On one host, prefaulting a segment and pinning it
// for a GPU take seconds. But in a fleet nobody can connect to everybody, and many members only ever hold. So a client
// prepares only once there is a sign that it will make calls, and then only the few segments that it is likely to use.

package client

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/transport"
)

const (
	// Every segment is likely in a pool that has at most smallPool. In a larger one those of the client's own host
	// are, unless it has more than maxNeighbours.
	smallPool     = 8
	maxNeighbours = 32
	// keepWarmPause is shorter than the time for which the engine keeps a connection that is not used.
	keepWarmPause = 30 * time.Second
)

// preparer is a client's means to start and to wake prepareLikely.
type preparer struct {
	started atomic.Bool
	news    chan struct{} // has an element if segments have come that may be likely
}

// expectCalls notes a sign that the client puts or gets: it has no segment, has registered a buffer, or asks about keys.
func (c *Client) expectCalls() {
	if started := &c.preparer.started; !started.Load() && !started.Swap(true) {
		go c.prepareLikely()
	}
}

// wakePreparer is told of the segments that have just entered the topology. It does not wait.
func (s *session) wakePreparer(added []*holder) {
	small := len(s.topology.Load().ordered) <= smallPool
	if slices.ContainsFunc(added, func(h *holder) bool { return small || h.nearness > 0 }) {
		select {
		case s.client.preparer.news <- struct{}{}:
		default:
		}
	}
}

// prepareLikely runs until the client closes. In a small pool it prepares every segment again and again, so that the
// first call is quick however late it comes. In a larger one it prepares each neighbour once: a mapping then stays,
// and a connection that goes unused does not.
func (c *Client) prepareLikely() {
	for c.life.Err() == nil {
		s := c.session.Load()
		likely := s.topology.Load().ordered
		small := len(likely) <= smallPool
		if !small {
			likely = neighbours(likely)
		}
		for _, h := range likely {
			if !h.troubled() && (small || h.contact.Load() == nil) {
				h.peer().Prepare(transport.RegionID(h.Region))
			}
		}
		select {
		case <-c.preparer.news:
		case <-s.replaced:
		case <-time.After(keepWarmPause):
		case <-c.life.Done():
		}
	}
}

// neighbours returns the segments on this host, or none if there are too many.
func neighbours(segments []*holder) (near []*holder) {
	for _, h := range segments {
		if h.nearness == 0 {
			continue
		}
		if near = append(near, h); len(near) > maxNeighbours {
			return nil
		}
	}
	return near
}
