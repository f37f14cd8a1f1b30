// Package state is the master's state machine: sessions, segments,
// reservations and objects. It does no I/O and has no clock or lock of its own.
//
// Replicated state changes only in Apply. The leader decides what should happen
// in a Plan, which yields a log entry of outcomes and leaves replicated state as
// it was. One plan is in flight at a time, so each starts from applied state;
// requests that arrive meanwhile share the next one.
//
// Soft state (leases, recency, who was last heard) is the leader's own. It steers
// plans and is never needed to apply one.
//
// Invariant: every byte of a segment is free, reserved, in an object, or cooling.
// It becomes free only when no writer can reach it (see reclaim) and every
// reader's window on it has closed (see inWindow). One-sided transfers bypass
// the holder's CPU, so earlier reuse would serve one key's bytes as another's
// with no error anywhere.
package state

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/tally"
	"github.com/mooncake/mooncake/master/internal/index"
)

// MaxWindow bounds the read window of every leader, whatever its settings, so
// that the next leader knows how long to wait.
const MaxWindow = 500 * time.Millisecond

var (
	// ErrNoSession reports a session that has ended, or is another cluster's.
	ErrNoSession = errors.New("the session has ended")
	// ErrInvalid reports a request that no client of ours sends.
	ErrInvalid = errors.New("invalid request")
	// ErrNextPlan asks for the request to be made again in the next plan.
	ErrNextPlan = errors.New("the request must wait for the next plan")
)

// Config is the leader's policy. Members may differ in it.
type Config struct {
	LeaseTTL        time.Duration
	ClientTTL       time.Duration
	SoftPinTTL      time.Duration
	MaxSoftPinTTL   time.Duration
	EvictSoftPinned bool
	RepairRate      int64  // bytes a second, for each holder
	EvictionPolicy  string // a name that eviction.New knows
	MaxKeys         int    // 0 for no limit
	// See relieve. 0 turns either off.
	EvictionHighWatermark, EvictionRatio float64
	Offload                              Offload
}

// Now is a moment on both clocks.
type Now struct {
	clock.Time
	UnixMilli uint64
}

// State is one member's copy of the cluster's state.
type State struct {
	config Config

	cluster     uint64
	entries     uint64 // applied so far
	nextID      uint64 // of sessions and reservations
	nextSegment object.SegmentID
	topology    uint64 // raised when the segments change
	roster      uint64 // raised when a session ends with space reserved
	sessions    map[uint64]*session
	segments    map[object.SegmentID]*segment
	disks       map[object.SegmentID]*disk
	objects     *index.Index[slot] // by scoped key
	cooling     []cooling          // oldest first

	// Derived from the above.
	ring     []*segment // by id
	reserved uint64     // bytes, in live sessions
	stashed  uint64     // the part of reserved that awaits no particular put
	setAside uint64     // bytes reserved by sessions that have ended
	groups   groups
	census   census

	// Soft state.
	ranking       ranking
	relieving     bool // see relieve
	refused       Refusals
	diskBypasses  uint64
	counts        Counts
	leased        parking // candidates that wait for a lease to end
	pinned        parking // candidates that wait for a soft pin to end
	reignStart    clock.Time
	reignFirstID  uint64 // versions from this on were put in this reign
	lastTick      clock.Time
	nextInRing    int
	sweepNext     index.ID // None when no sweep is under way
	sweepAgain    bool
	repair        repair
	claims        claims
	tasks         tasks
	snapshot      *Snapshot // the one being written, if any
	snapshotEpoch uint32

	// Scratch space, to spare allocations.
	journal  allocator.Journal
	decoder  object.Decoder
	key      []byte
	value    []byte
	looked   []eviction.Key
	finder   finder
	draft    []byte // of an entry
	marked   []index.ID
	upcoming []uint64
	named    []*reservation // by a commit
}

type session struct {
	id, nonce    uint64
	tenant, name string
	reservations reservations
	lanes        [pb.MaxLanes]lane
	// endedIn is the first roster that revokes the session, or 0 while it lives.
	// An ended session stays until its reservations have been reclaimed.
	endedIn uint64
	disk    *disk

	// Soft state, from heartbeats.
	silence      time.Duration
	fencedRoster uint64
	stillWriting []uint64
	reporter     reporter
	// Soft state of a holder's copies: whether it has orders, and how many more bytes of repair it may get.
	copying      bool
	repairCredit int64
}

// lane remembers the latest change, so that a repeat of it has no second effect.
type lane struct {
	sequence uint64
	outcome  []byte
}

type segment struct {
	*pb.Segment // never changed, so answers may share it
	holder      *session
	space       *allocator.Allocator
	draining    bool

	// Soft state.
	drainingSince uint64 // a topology
	newcomer      *newcomer
	jobs          []job
	jobBytes      uint64
	spillingSince clock.Time // when its next job began to wait for victims to reach a disk, or 0
	steps         []*step    // of tasks, not yet handed to the holder
	promotions    []job
	traffic       tally.Traffic
}

// cooling is an extent that has left its object but may still be being read.
type cooling struct {
	object.Extent
	since clock.Time // soft
}

// slot is the soft state of an object.
type slot struct {
	readAt        clock.Time // the last lookup, or 0
	snapshotEpoch uint32     // the latest snapshot that has it, or that began before it
	parkedAt      int32      // 1 + its place in a parking, negated in that of the pinned, or 0
	// home is its segment if it has one replica, there alone, and no copy on disk; otherwise 0.
	home      object.SegmentID
	ranked    bool // known to the policy: in memory, and not hard-pinned
	changing  bool // the plan in flight alters it
	grouped   bool
	diskReads uint8 // since it left memory
}

// New returns the state before the first entry.
func New(config Config) *State {
	policy, err := eviction.New(config.EvictionPolicy)
	if err != nil {
		panic(err) // The master checks its settings first.
	}
	s := &State{
		config:      config,
		nextID:      1,
		nextSegment: 1,
		topology:    1,
		sessions:    map[uint64]*session{},
		segments:    map[object.SegmentID]*segment{},
		disks:       map[object.SegmentID]*disk{},
		objects:     index.New[slot](),
		groups:      groups{byName: index.New[group]()},
		census:      newCensus(),
		ranking:     ranking{policy: policy},
	}
	s.leased, s.pinned = parking{objects: s.objects, sign: 1}, parking{objects: s.objects, sign: -1}
	return s
}

// TakeOver starts a reign. The caller has applied every earlier entry, and has
// waited until no earlier leader can still answer.
func (s *State) TakeOver(now clock.Time) {
	s.reignFirstID = s.nextID
	s.reignStart, s.lastTick, s.sweepAgain = now, now, true
	for _, c := range s.sessions {
		c.silence, c.copying = 0, false
	}
	for _, seg := range s.ring {
		seg.steps, seg.promotions = nil, nil
	}
	for _, d := range s.disks {
		d.diskWork = diskWork{gaps: d.gaps + 1} // A reign may begin again within one term.
	}
	s.repair, s.claims, s.tasks = repair{}, claims{}, tasks{}
}

// Applied is the number of entries that have taken effect.
func (s *State) Applied() uint64 { return s.entries }

func (s *State) liveSession(ref *pb.Session) (*session, error) {
	if c := s.sessions[ref.GetId()]; c != nil && c.endedIn == 0 && ref.GetCluster() == s.cluster {
		return c, nil
	}
	return nil, ErrNoSession
}

// Tenant returns the key space of a live session.
func (s *State) Tenant(ref *pb.Session) (string, error) {
	c, err := s.liveSession(ref)
	if err != nil {
		return "", err
	}
	return c.tenant, nil
}

// object decodes an indexed object, valid until the next call.
func (s *State) object(id index.ID) object.Object {
	s.decoder.Reset()
	r := codec.NewReader(s.objects.Value(id))
	return s.decoder.Object(&r)
}

// homeOf is what slot.home should be.
func homeOf(o *object.Object) object.SegmentID {
	if len(o.Replicas) != 1 || o.Spilled() {
		return 0
	}
	home := o.Replicas[0].Extents[0].Segment
	for _, e := range o.Replicas[0].Extents[1:] {
		if e.Segment != home {
			return 0
		}
	}
	return home
}

// lost reports whether part of a replica was on a segment that has gone.
// Unmounting leaves objects as they are, to stay quick; a sweep catches up.
func (s *State) lost(r object.Replica) bool {
	return slices.ContainsFunc(r.Extents, func(e object.Extent) bool { return s.segments[e.Segment] == nil })
}

// standing returns an object without its lost copies. With none left, or only one
// on a disk whose holder is away, it counts as absent. The object is valid until the next call of this or of object.
func (s *State) standing(id index.ID) (o object.Object, present bool) {
	if id == index.None {
		return o, false
	}
	o = s.object(id)
	if s.segments[s.objects.Extra(id).home] != nil {
		return o, true
	}
	o.Replicas = slices.DeleteFunc(o.Replicas, s.lost)
	if !o.Spilled() {
		return o, len(o.Replicas) > 0
	}
	d := s.disks[o.OnDisk.Disk]
	if d == nil {
		o.OnDisk = object.OnDisk{}
	}
	return o, len(o.Replicas) > 0 || d != nil && d.holder != nil
}

func rangeOf(e object.Extent) allocator.Range {
	return allocator.Range{Offset: e.Offset, Length: e.Length}
}

// inOrder lists a map's values by key, so that map order decides nothing.
func inOrder[K uint32 | uint64, V any](m map[K]V) []V {
	values := make([]V, 0, len(m))
	for _, id := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[id])
	}
	return values
}
