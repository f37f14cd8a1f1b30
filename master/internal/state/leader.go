package state

import (
	"runtime"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	maxHeartbeatInterval = 500 * time.Millisecond
	// silentAfter is when a holder stops being offered for reads and writes. Its
	// objects stay until the client TTL, in case it comes back.
	silentAfter = 4 * maxHeartbeatInterval
)

// Leader is a member while it leads. Nothing in it is needed to apply an entry, and
// none of it reaches the next leader.
type Leader struct {
	*member
	term       uint64
	tookOverAt sys.Time
	firstID    uint64 // versions from this on were put under this leader
	lastTick   sys.Time

	clients map[uint64]*clientNotes // by session; see notesOn
	quiet   []*session              // the clients that were silent at the last tick
	copies  map[wire.SegmentID]*copyWork
	disks   map[wire.SegmentID]*diskWork // has every disk

	writers map[string]*writer // by the name of their host
	hints   hints
	// The search for the roomiest host begins at nextHost, and that for space on a host at nextOnHost.
	nextHost, nextOnHost int
	homesGiven           int

	nextInRing int      // the segment that was last given a value
	evictedAt  sys.Time // when a put or a copy last had to evict
	relieving  bool     // see relieve
	sweepNext  index.ID // None when no sweep is under way
	sweepAgain bool
	repair     repair
	absences   map[wire.SegmentID]time.Duration // of the segments that are away
	retiredAt  sys.Time                         // when a value last left a disk that retires
	timeline   timeline
	retiring   map[wire.SegmentID]*retirement // by disk
	tallies    map[wire.SegmentID]*tally      // by segment or disk
	claims     claims
	tasks      tasks
	copyGrants map[uint64]copyGrant // by reservation, under quotas
	copyBytes  map[*tenant]uint64   // their sums
	feed       *feed                // nil without subscribers
	policyRead bool                 // see Enforcing
	// These are the time and Counters.NextID as of the last lesson; see lesson.go.
	lessonAt sys.Time
	lessonID uint64

	lookers   chan *looker // those that are idle
	promoting sys.Mutex    // keeps lookups apart in noteDiskRead
}

// clientNotes is what the leader has heard from one client.
type clientNotes struct {
	silence time.Duration
	quiet   bool // whether it was silent at the last tick
	heardAt sys.Time
	waiting int // how many of its calls wait for this master; see Attend
	version string
	round   uint64 // the last round of its writer in which it put; see writer
	// The holder has cut off every session that had ended by this version of the roster, except those in stillWriting.
	fencedRoster uint64
	stillWriting []uint64
	// copying is set while the holder carries out orders for repair. repairCredit is how many more bytes of
	// repair it may be given, and grows at Config.RepairRate.
	copying      bool
	repairCredit int64
	promoting    bool // set while it carries out orders that take values off a disk that retires
}

// TakeOver makes this member the leader in a term. The caller has applied every
// earlier entry, and has waited until no earlier leader can still answer.
func (s *State) TakeOver(term uint64, now sys.Time) *Leader {
	s.leader = &Leader{member: s.member, term: term, tookOverAt: now, lastTick: now, firstID: s.Counters().NextID, sweepAgain: true,
		clients: map[uint64]*clientNotes{}, copies: map[wire.SegmentID]*copyWork{}, disks: map[wire.SegmentID]*diskWork{},
		retiring: map[wire.SegmentID]*retirement{}, tallies: map[wire.SegmentID]*tally{},
		copyGrants: map[uint64]copyGrant{}, copyBytes: map[*tenant]uint64{},
		writers: map[string]*writer{}, absences: map[wire.SegmentID]time.Duration{}, lookers: make(chan *looker, runtime.GOMAXPROCS(0))}
	for d := range s.Disks() {
		// A holder compares its disk with the master's records when the term or gaps changes. A member may
		// take over twice in one term, so gaps starts from a number that it has not had before.
		s.leader.disks[d.Id] = &diskWork{gaps: uint64(now)}
	}
	s.leader.fitHints()
	s.leader.takeUpLesson()
	return s.leader
}

// StepDown ends this member's leadership. Only the plan in flight may still be finished.
func (s *State) StepDown() { s.leader = nil }

// Leader is nil unless this member leads.
func (s *State) Leader() *Leader { return s.leader }

// Term is the term in which l leads, or 0 if l is nil.
func (l *Leader) Term() uint64 {
	if l == nil {
		return 0
	}
	return l.term
}

func (l *Leader) notesOn(c *session) *clientNotes { return obtain(l.clients, c.ID()) }

// obtain returns the item that a map has for a key, and first adds a zero one if there is none.
func obtain[K comparable, V any](items map[K]*V, key K) *V {
	item := items[key]
	if item == nil {
		item = new(V)
		items[key] = item
	}
	return item
}

// silent reports whether a client has missed its heartbeats for silentAfter. It is false if l is nil, since a
// member that does not lead hears from nobody.
func (l *Leader) silent(c *session) bool {
	if l == nil || len(l.quiet) == 0 {
		return false
	}
	notes := l.clients[c.ID()] // Lookups come here, so it must not add any.
	return notes != nil && notes.silence >= silentAfter
}

// serves reports whether a holder, which may be nil, answers for its segment or disk of that id.
func (l *Leader) serves(holder *session, id wire.SegmentID, avoid []wire.SegmentID) bool {
	return holder != nil && !l.silent(holder) && !slices.Contains(avoid, id)
}

func (l *Leader) reachable(seg *segment, avoid []wire.SegmentID) bool {
	return l.serves(seg.Holder(), seg.Id, avoid)
}

// open reports whether new replicas may go on seg.
func (l *Leader) open(seg *segment, avoid []wire.SegmentID) bool {
	return !seg.Draining() && l.reachable(seg, avoid)
}

// openSpace returns the size and the free bytes of the open segments. The size that is mounted also counts
// those whose holders are silent.
func (l *Leader) openSpace(avoid []wire.SegmentID) (mounted, size, free uint64) {
	size, free = l.Space()
	avoid = slices.Clone(avoid)
	slices.Sort(avoid)
	avoid = slices.Compact(avoid)
	for _, id := range avoid {
		if seg := l.Segment(id); seg != nil && !seg.Draining() {
			size, free = size-seg.Size, free-seg.Available()
		}
	}
	mounted = size
	for _, c := range l.quiet {
		for _, seg := range c.Segments() {
			if _, avoided := slices.BinarySearch(avoid, seg.Id); !avoided && !seg.Draining() && l.silent(c) {
				size, free = size-seg.Size, free-seg.Available()
			}
		}
	}
	return mounted, size, free
}

// allOpen reports whether each of the extents is on a segment that is still mounted, and open.
func (l *Leader) allOpen(extents []wire.Extent, avoid []wire.SegmentID) bool {
	for _, e := range extents {
		if seg := l.Segment(e.Segment); seg == nil || !l.open(seg, avoid) {
			return false
		}
	}
	return true
}

// Attend notes that a client's call has arrived. The client is not silent until answered is called,
// since it is then the master that keeps it waiting. It does nothing if l is nil.
//
// This needs no leader lease, because all that it can do is to put off an expiry. The answer to a
// heartbeat does need one: a holder frees a segment that is missing from the topology.
func (l *Leader) Attend(ref *wire.Session) (answered func()) {
	if l == nil {
		return func() {}
	}
	c, err := l.liveSession(ref)
	if err != nil {
		return func() {}
	}
	notes := l.hear(c)
	notes.waiting++
	return func() { notes.waiting-- }
}

func (l *Leader) hear(c *session) *clientNotes {
	if l.silent(c) {
		l.repair.again = true // Copies from or to it may have been passed over.
	}
	notes := l.notesOn(c)
	notes.silence = 0
	return notes
}

// Heartbeat notes that a client lives, whom it has cut off and what it has done, and
// tells it what has changed.
func (l *Leader) Heartbeat(request *wire.HeartbeatRequest, now sys.Time) (*wire.HeartbeatReply, error) {
	c, err := l.liveSession(request.Session)
	if err != nil {
		return nil, err
	}
	notes := l.hear(c)
	notes.heardAt, notes.version = max(notes.heardAt, now), wire.VersionOrFirst(request.Version)
	// Together these two fields say whom the holder had cut off. That stays true, so a heartbeat that arrives
	// late or out of order does no harm.
	notes.fencedRoster, notes.stillWriting = request.Roster, request.StillWriting
	if request.Report.GetSequence() > l.lastReports[c.ID()] {
		l.lastReports[c.ID()] = request.Report.Sequence
		l.countReport(c.Tenant(), request.Report)
	}
	reply := &wire.HeartbeatReply{IntervalNs: int64(min(maxHeartbeatInterval, l.config.ClientTTL/5))}
	reply.Copies = slices.ContainsFunc(c.Segments(), func(seg *segment) bool {
		work := l.copies[seg.Id]
		return work != nil && (l.repairing(seg, work) || len(work.steps)+len(work.promotions) > 0 || notes.promoting)
	})
	l.addNews(request, reply)
	return reply, nil
}

// HeardSince reports whether each client that is not silent has sent a heartbeat since then.
func (l *Leader) HeardSince(then sys.Time) bool {
	for c := range l.Sessions() {
		if c.EndedIn() == 0 && !l.silent(c) && l.notesOn(c).heardAt < then {
			return false
		}
	}
	return true
}
