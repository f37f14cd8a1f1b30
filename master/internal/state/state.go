// Package state decides what a master does with each request. It does no I/O and has no clock.
// Its caller makes one call at a time, except that lookups may run side by side; see looker. A master's state has four parts:
//
//   - The replicated state, in package replicated, changes only as log entries apply.
//   - Type member is what every master keeps for itself: the order of eviction, so that
//     it is ready to lead, and its counts.
//   - Type Leader is what only the leader keeps: when each client was last heard, and the
//     work under way. It is made anew at each takeover.
//   - Type reader has scratch space, which only spares allocations.
//
// The leader answers lookups at once. For a change it makes a Plan, which sees the replicated
// state through a read-only view and yields a log entry of outcomes. One plan is in flight at a
// time, so each starts from applied state; requests that arrive meanwhile share the next one.
//
// Invariant: space becomes free only when no writer can reach it (see fenced) and every read window on it has
// closed (see inWindow). One-sided transfers bypass the holder's CPU, so earlier reuse would serve one key's
// bytes as another's with no error anywhere. See testdata/fence.txt for writers, and
// TestRandomHistoriesKeepTheInvariants for readers.
package state

import (
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/replicated"
	"github.com/mooncake/mooncake/master/internal/sizing"
)

// MaxWindow bounds the read window of every leader, whatever its settings, so
// that the next leader knows how long to wait.
const MaxWindow = 500 * time.Millisecond

// NoEviction is the eviction policy under which a full pool refuses puts.
const NoEviction = "none"

var (
	// ErrNoSession reports a session that has ended, or is another cluster's.
	ErrNoSession = errors.New("the session has ended")
	// ErrInvalid reports a request that no client of ours sends.
	ErrInvalid = errors.New("invalid request")
	// ErrNextPlan asks for the request to be made again in the next plan.
	ErrNextPlan = errors.New("the request must wait for the next plan")
)

type (
	session = replicated.Session
	segment = replicated.Segment
	disk    = replicated.Disk
	host    = replicated.Host
	tenant  = replicated.Tenant
)

// Config is the leader's policy. Members may differ in it.
type Config struct {
	LeaseTTL        time.Duration
	ClientTTL       time.Duration
	SoftPinTTL      time.Duration
	MaxSoftPinTTL   time.Duration
	EvictSoftPinned bool
	RepairRate      int64  // bytes a second, for each holder
	EvictionPolicy  string // NoEviction, or a name that eviction.New knows
	MaxKeys         int    // 0 for no limit
	// See relieve. 0 turns either off.
	EvictionHighWatermark, EvictionRatio float64
	Offload                              Offload
	Quotas                               Quotas
	// NewestFormat is the highest format of the log that this member applies. 0 means the build's own.
	NewestFormat uint64
}

// Now is one moment on two clocks: this member's own, and the wall clock, which times soft pins in the log.
type Now struct {
	sys.Time
	UnixMilli uint64
}

// State is one master's copy of the cluster's state. It alone has the means to apply entries.
type State struct {
	*member
	writable *replicated.State
	leader   *Leader  // nil unless this member leads
	applying sys.Time // the time of the entry that is being applied
}

// member is what a master keeps for itself, whether it leads or not.
type member struct {
	reader
	config       Config
	ranking      *ranking
	sample       sizing.Sample
	newcomers    map[wire.SegmentID]*newcomer
	placed       uint64 // the bytes that this member has placed, as the leader
	topologyNews bulletin[*wire.Topology]
	rosterNews   bulletin[*wire.Roster]
	counts       Counts
	traffic      map[wire.SegmentID]*observe.Traffic
	// lastReports has the sequence number of each session's last report that is in counts. Like
	// counts it outlasts a takeover, so that a report which is sent again is not counted twice.
	lastReports map[uint64]uint64
	// drainedNames has the latest names whose segments were drained, and that have mounted none since.
	drainedNames []string
}

func (c *Config) complete() {
	c.NewestFormat = cmp.Or(c.NewestFormat, replicated.NewestFormat)
	if c.EvictionPolicy == NoEviction {
		c.EvictionHighWatermark, c.EvictionRatio = 0, 0
		if c.Quotas.On() {
			c.Quotas = Quotas{AtQuota: Refuse}
		}
	}
}

// New returns the state before the first entry.
func New(config Config) *State {
	config.complete()
	writable := replicated.New(config.NewestFormat)
	return newState(config, writable, newRanking(&writable.View, config))
}

// Restore reads a snapshot.
func Restore(config Config, from io.Reader) (*State, error) {
	config.complete()
	var order *ranking
	writable, err := replicated.Restore(from, config.NewestFormat, func(view *replicated.View) {
		order = newRanking(view, config)
	})
	if err != nil {
		return nil, err
	}
	return newState(config, writable, order), nil
}

func newState(config Config, writable *replicated.State, order *ranking) *State {
	s := &State{writable: writable, member: &member{reader: newReader(&writable.View), config: config, ranking: order,
		newcomers: map[wire.SegmentID]*newcomer{}, traffic: map[wire.SegmentID]*observe.Traffic{}, lastReports: map[uint64]uint64{}}}
	s.startBulletins()
	return s
}

// Apply carries out an entry that was logged in the given term; see replicated.State.Apply.
func (s *State) Apply(entry []byte, term uint64, now sys.Time) error {
	s.applying = now
	return s.writable.Apply(entry, term, now, (*observer)(s))
}

// Snapshot starts a snapshot. The one before must have been released.
func (s *State) Snapshot() *replicated.Snapshot { return s.writable.Snapshot() }

// NewestFormat is the highest format of the log that this member applies.
func (s *State) NewestFormat() uint64 { return s.config.NewestFormat }

// Rank tells the eviction policy about the keys of the last calls, and may run beside lookups. It is called after a
// reply has been sent, to keep that work off the caller's path. Otherwise whoever next needs the policy does it first.
func (s *State) Rank() { s.ranking.tryFlush() }
