package state

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/wire"
)

// keptChanges is how many changes a bulletin keeps at least, and half of what it keeps at most. A client
// that is further behind is sent the whole, which is then not much larger than what it has missed.
const keptChanges = 4096

// bulletin keeps the recent changes of the topology or the roster, encoded, so that a heartbeat
// costs the same whatever the size of the fleet. Every member keeps one, so a new leader has them too.
//
// Invariant: news that is not whole has every change since the client's version. A holder that
// missed the end of a session would report it cut off while it can still write. See
// TestRandomHistoriesKeepTheInvariants and TestNewsIsWholeForAClientThatIsFarBehind.
type bulletin[M proto.Message] struct {
	build func() M // makes the whole as it is now
	// oldest is the lowest version from which no change is missing.
	oldest uint64
	// changes is only appended to or replaced, since replies share it outside the lock.
	changes []byte
	marks   []changeMark
	// base is the encoded whole as it was before changes[baseAt:], or nil.
	base   []byte
	baseAt int
	// current is what build gave at version builtAt, which is 0 after a change.
	current M
	builtAt uint64
}

// changeMark says where a change begins, and the version that was the latest when it was made.
type changeMark struct {
	after uint64
	at    int
}

// post records a change that was made while after was the latest version.
func (b *bulletin[M]) post(after uint64, change M) {
	if len(b.marks) == 2*keptChanges {
		cut := b.marks[keptChanges].at
		b.oldest, b.changes, b.base = b.marks[keptChanges-1].after+1, slices.Clone(b.changes[cut:]), nil
		b.marks = slices.Delete(b.marks, 0, keptChanges)
		for i := range b.marks {
			b.marks[i].at -= cut
		}
	}
	b.marks, b.builtAt = append(b.marks, changeMark{after, len(b.changes)}), 0
	b.changes = encode(b.changes, change)
}

// encode ignores the error for a string that is not UTF-8, since these all came by protobuf.
func encode(to []byte, m proto.Message) []byte {
	to, _ = proto.MarshalOptions{}.MarshalAppend(to, m)
	return to
}

// whole returns a message that is shared, and must not be changed.
func (b *bulletin[M]) whole(latest uint64) M {
	if b.builtAt != latest || latest == 0 {
		b.current, b.builtAt = b.build(), latest
	}
	return b.current
}

// news brings a client from the version that it has to the latest. A client at version 0 has nothing yet.
func (b *bulletin[M]) news(has, latest uint64) *wire.News {
	if has >= max(1, b.oldest) && has < latest {
		i, _ := slices.BinarySearchFunc(b.marks, has, func(m changeMark, version uint64) int { return cmp.Compare(m.after, version) })
		if i == len(b.marks) {
			return &wire.News{Version: latest}
		}
		return &wire.News{Version: latest, Parts: [][]byte{b.changes[b.marks[i].at:]}}
	}
	// While a crowd joins, the whole is encoded anew only each time that it has grown by a quarter.
	if b.base == nil || len(b.changes)-b.baseAt > len(b.base)/4 {
		b.base, b.baseAt = encode(nil, b.whole(latest)), len(b.changes)
	}
	return &wire.News{Version: latest, Whole: true, Parts: [][]byte{b.base, b.changes[b.baseAt:]}}
}

// startBulletins is for a member that knows no change before its present state.
func (m *member) startBulletins() {
	m.topologyNews = bulletin[*wire.Topology]{build: m.topology, oldest: m.Counters().Topology}
	// Sessions come and go without a new version of the roster, so changes under this one may be missing.
	m.rosterNews = bulletin[*wire.Roster]{build: m.roster, oldest: m.Counters().Roster + 1}
}

// addNews tells a client what has changed since the versions that it has.
func (m *member) addNews(request *wire.HeartbeatRequest, reply *wire.HeartbeatReply) {
	if latest := m.Counters().Topology; request.Topology != latest && request.TakesNews {
		reply.TopologyNews = m.topologyNews.news(request.Topology, latest)
	} else if request.Topology != latest {
		reply.Topology = cmp.Or(m.withoutResumed(request.Topology), m.topologyNews.whole(latest))
	}
	if latest := m.Counters().Roster; request.Roster != latest && request.TakesNews {
		reply.RosterNews = m.rosterNews.news(request.Roster, latest)
	} else if request.Roster != latest {
		reply.Roster = m.rosterNews.whole(latest)
	}
}

func (r *reader) topology() *wire.Topology {
	topology := &wire.Topology{Version: r.Counters().Topology}
	for _, seg := range r.Segments() {
		topology.Segments = append(topology.Segments, seg.Segment)
	}
	for _, d := range r.DisksInOrder(attached) {
		topology.Disks = append(topology.Disks, d.Segment)
	}
	return topology
}

func (r *reader) roster() *wire.Roster {
	roster := &wire.Roster{Version: r.Counters().Roster, Next: r.Counters().NextID}
	for _, c := range r.SessionsInOrder(func(c *session) bool { return c.EndedIn() == 0 }) {
		roster.Live = append(roster.Live, c.ID())
	}
	return roster
}
