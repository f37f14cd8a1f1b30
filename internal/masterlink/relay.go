// This file has the way round a cut between this host and the leader. A follower passes whole
// connections on to its leader, so every call works through it as it does directly.
//
// It does not matter to safety which master the follower takes for the leader: that master
// answers only under its leader lease, as it would if it were called directly.

package masterlink

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// A search asks through a follower that has followed its leader for relayAfter, and again after each
	// relayEvery. A leader that has only just been elected serves within about that time, and answers
	// the search directly. The search also holds a relayed answer back for headStart. With the heartbeat's interval
	// and timeout, these are short enough that a holder is heard again before it counts as silent.
	relayAfter = wire.RoleHold
	relayEvery = 2 * wire.RoleHold
	headStart  = 200 * time.Millisecond
	// detourWait is how long a search that would rather go through a follower passes over the leader's own answer.
	detourWait = 750 * time.Millisecond
	// directPoll is how often a client that calls through a follower tries the leader itself.
	directPoll = 2 * time.Second
	detourFor  = time.Minute
)

// route is a way to a master.
type route struct {
	address string
	// relayed leads through the follower at address, to its leader.
	relayed bool
	dialer  socket.Dialer
}

// relayedAs has the protocol by which a follower is asked to pass on each of a leader's.
var relayedAs = map[socket.Protocol]socket.Protocol{
	socket.ProtoControl:   socket.ProtoRelayedControl,
	socket.ProtoLane:      socket.ProtoRelayedLane,
	socket.ProtoHeartbeat: socket.ProtoRelayedHeartbeat,
}

func (r route) dial(ctx context.Context, p socket.Protocol) (net.Conn, error) {
	if r.relayed {
		p = relayedAs[p]
	}
	return r.dialer.Dial(ctx, r.address, p)
}

// offer asks the master at the end of r for its role, and calls found if it serves.
func (r route) offer(ctx context.Context, found func(*leader)) {
	if role, localHost, _ := r.askRole(ctx); role.GetServing() {
		found(&leader{route: r, role: role, localHost: localHost})
	}
}

// relay offers the leader of the follower at the end of r to a search, unless that ends first.
func (r route) relay(search context.Context, found func(*leader)) {
	r.relayed = true
	r.offer(search, func(ld *leader) {
		select {
		case <-search.Done():
		case <-time.After(headStart):
			found(ld)
		}
	})
}

// detour is a time in which a client would rather call a leader through a follower. A route may carry the
// small question for the role, and yet lose larger calls, as one with a wrong MTU does.
type detour struct {
	leader string // its member id
	until  time.Time
}

// detourAround returns the detour that follows a call to ld which has waited long in vain. If that
// went through a follower already, there is none.
func detourAround(ld *leader) detour {
	if ld.relayed || len(ld.role.Members) < 2 || !ld.role.Offers(wire.Feature_FEATURE_RELAY) {
		return detour{}
	}
	return detour{ld.role.Member, time.Now().Add(detourFor)}
}

func (d detour) avoids(ld *leader) bool {
	return !ld.relayed && ld.role.Member == d.leader && time.Now().Before(d.until)
}

// seekDirectRoute replaces a relayed route once the leader answers directly. It tries the given
// addresses too, since this host may know the leader by another address than its group does.
func (c *Caller) seekDirectRoute(relayed *leader) {
	addresses := slices.Compact(slices.Sorted(slices.Values(append(slices.Clone(c.seeds), ownAddress(relayed.role)))))
	every := time.Tick(directPoll)
	for {
		select {
		case <-relayed.term.Done():
			return
		case <-every:
		}
		for _, address := range addresses {
			go route{address: address, dialer: c.dialer}.offer(relayed.term, func(direct *leader) {
				c.mu.Lock()
				defer c.mu.Unlock()
				if relayed.term.Err() == nil && c.search == nil && !c.detour.avoids(direct) {
					c.follow(direct)
				}
			})
		}
	}
}

// ownAddress is the address that a master has in its group, or "".
func ownAddress(role *wire.Role) string {
	for _, m := range role.GetMembers() {
		if m.Id == role.Member {
			return m.Address
		}
	}
	return ""
}
