// This file bounds the connections, queue pairs and mappings that an engine keeps between calls.
//
// A handle that is disconnected stays valid. It keeps its route and its record of failed writes, and its next
// call connects again.

package engine

import (
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport/link"
)

const (
	// maxNetworkPeers is as large as a fleet, since a caller that reads from more holders than that in turn
	// connects for every read.
	maxNetworkPeers = 8192
	maxMappedPeers  = 256
	// The peers on the network may take one descriptor in networkShare, and those that are mapped one in mappedShare.
	// Most of the rest is for the engine's port.
	networkShare = 8
	mappedShare  = 16
	// mappedDescriptors is how many a mapping takes.
	mappedDescriptors = 2

	// A peer on the network is disconnected once it has gone unused for some whole periods. That is one period at
	// first, since a client of a fleet meets most holders rarely, and TCP connects quickly. The number doubles with
	// each expiry, so that a peer which keeps being needed comes to stay. A peer that was prepared, or is reached over
	// RDMA, starts with the most.
	period         = 2 * time.Second
	maxIdlePeriods = 32
	// periodShift is where the count of periods begins in a list's clock.
	periodShift = 32
)

// connected is the handles that may have connections of one kind. Mappings are a kind of their own: one takes
// seconds to prefault and to pin, so it neither expires nor makes way for a connection.
type connected struct {
	limit   int
	expires bool
	closed  <-chan struct{} // by the engine's Close

	// clock orders the uses of handles. Its low half counts the handles that were added, and its high half the
	// periods. So a call only has to read it.
	clock atomic.Uint64
	// crowded is set while calls in progress keep more handles connected than the limit allows.
	crowded atomic.Bool

	mu       sys.Mutex // taken before a Peer's
	peers    map[*Peer]struct{}
	expiring bool // set while expire runs
}

func (e *Engine) limitPeers() {
	network := socket.Descriptors(maxNetworkPeers, networkShare*uint64(socket.PeerConns))
	for _, d := range e.drivers {
		if d.maxPeers > 0 {
			network = min(network, d.maxPeers)
		}
	}
	e.network = &connected{limit: sys.Limit("peers", network), expires: true, closed: e.closing, peers: map[*Peer]struct{}{}}
	e.mapped = &connected{limit: socket.Descriptors(maxMappedPeers, mappedShare*mappedDescriptors), peers: map[*Peer]struct{}{}}
}

// add lists a handle whose call is about to end, and makes room for it.
func (c *connected) add(p *Peer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peers[p] = struct{}{}
	c.clock.Add(1)
	c.trim()
	if c.expires && !c.expiring {
		c.expiring = true
		go c.expire()
	}
}

// remove takes a handle off the list, because it is closed or now belongs on the other.
func (c *connected) remove(p *Peer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.peers, p)
}

// trim disconnects the least recently used handles that are beyond the limit and have no call in progress.
func (c *connected) trim() {
	for len(c.peers) > c.limit {
		c.crowded.Store(true) // This comes before any handle is passed over as busy, so the end of that call will see it.
		var oldest *Peer
		for p := range c.peers {
			if p.calls.Load() == 0 && (oldest == nil || p.used.Load() < oldest.used.Load()) {
				oldest = p
			}
		}
		if oldest == nil {
			return
		}
		c.disconnect(oldest)
	}
	c.crowded.Store(false)
}

// expire disconnects the handles that have gone unused for too long. It returns once none is left, so an idle
// engine has no timer.
func (c *connected) expire() {
	for more := true; more; {
		select {
		case <-time.After(period):
		case <-c.closed:
			return
		}
		c.mu.Lock()
		now := c.clock.Load()>>periodShift + 1
		c.clock.Store(now << periodShift)
		for p := range c.peers {
			allowed := p.idlePeriods.Load()
			if p.used.Load()>>periodShift+allowed < now && c.disconnect(p) {
				p.idlePeriods.CompareAndSwap(allowed, min(2*allowed, maxIdlePeriods))
			}
		}
		more = len(c.peers) > 0
		c.expiring = more
		c.mu.Unlock()
	}
}

// disconnect closes what a handle has open, unless it has a call in progress. It does not wait for anything.
//
// Invariant: nothing that a call is using is closed, and no failed write is forgotten. Calls begin under p.mu, and
// the dialer stays. See TestACallInProgressKeepsItsConnection and TestADisconnectedPeerRemembersItsFailedWrite.
func (c *connected) disconnect(p *Peer) (done bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.calls.Load() > 0 {
		return false
	}
	delete(c.peers, p)
	p.listed.Store(nil)
	p.tcp.Disconnect()
	p.disks.CloseIdle()
	if p.route != nil && p.route.carrier != nil { // Choosing a route counts as a call, so that has ended.
		p.route.carrier.Disconnect()
	}
	return true
}

// enter begins a call, and reports whether the handle is open. If so, it stays connected until leave, and Close waits.
func (p *Peer) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return false
	}
	p.begin()
	return true
}

// begin is enter for a caller that holds p.mu.
func (p *Peer) begin() {
	p.calls.Add(1)
	p.busy.Add(1)
}

// leave ends a call. The handle is listed first, so that it is never connected, idle and on no list.
func (p *Peer) leave() {
	defer p.busy.Done()
	list := p.listed.Load()
	if list != p.kind.Load() {
		list = p.relist()
	}
	if list != nil {
		p.used.Store(list.clock.Load())
	}
	if p.calls.Add(-1) == 0 && list != nil && list.crowded.Load() {
		list.mu.Lock()
		defer list.mu.Unlock()
		list.trim()
	}
}

// relist puts a handle on the list of its kind, and returns that. The caller has a call in progress, or has closed it.
func (p *Peer) relist() *connected {
	p.relisting.Lock()
	defer p.relisting.Unlock()
	was, kind := p.listed.Load(), p.kind.Load()
	if was != nil && was != kind {
		was.remove(p)
	}
	if kind != nil && was != kind {
		kind.add(p)
	}
	p.listed.Store(kind)
	return kind
}

// takes notes the path of a handle's route.
func (p *Peer) takes(path Path) {
	p.kind.Store(p.kindOf(path))
	if path == PathRDMA {
		p.idlePeriods.Store(maxIdlePeriods)
	}
}

// kindOf returns the list for a handle that takes a path, or nil if there is nothing to bound.
func (p *Peer) kindOf(path Path) *connected {
	switch {
	case p.dialer.Writer == link.Direct: // The peers of Transfers have a bound of their own: see remotes.
		return nil
	case p.window.Load() != 0: // A disk is asked over TCP whatever the path, and its window is small.
		return p.engine.network
	case path == PathOwn:
		return nil
	case path == PathSharedMemory:
		return p.engine.mapped
	}
	return p.engine.network
}
