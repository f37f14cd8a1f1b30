package state

import (
	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/tally"
)

// SizeBounds are Mooncake's buckets for the sizes of values.
var SizeBounds = [...]uint64{4 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20}

// Counts is what this member has planned, and been told, while it led. Followers
// count nothing, so that a group's counts add up.
type Counts struct {
	// Clients is the sum of their reports.
	Clients tally.Counts
	Evicted Evicted
	// EvictionTries counts the replicas that found no free space, and EvictionFailures those for which none could be made.
	EvictionTries, EvictionFailures uint64
	// Spilled is the values written to disks, and Promoted those brought back.
	Spilled, Promoted Amount
	// Stored is the values committed. Sizes has them by SizeBounds, with the larger ones last.
	Stored Amount
	Sizes  [len(SizeBounds) + 1]uint64
}

// Amount is a number of values and their size.
type Amount struct{ Values, Bytes uint64 }

func (a *Amount) add(size uint64) { a.Values, a.Bytes = a.Values+1, a.Bytes+size }

// Evicted is the values that have lost their memory.
type Evicted struct {
	Amount
	// ToDisk is how many of them live on in a disk.
	ToDisk uint64
}

func (e *Evicted) note(o *object.Object) {
	if len(o.Replicas) == 0 {
		return // Its holder took it along.
	}
	if e.add(o.Size()); o.Spilled() {
		e.ToDisk++
	}
}

func (c *Counts) noteStored(size uint64) {
	i := 0
	for i < len(SizeBounds) && size > SizeBounds[i] {
		i++
	}
	c.Sizes[i]++
	c.Stored.add(size)
}

// reporter is what the leader keeps of a session's reports.
type reporter struct {
	sequence uint64
	heardAt  clock.Time
}

// Report counts the report of a heartbeat, unless it is a repeat.
func (s *State) Report(request *pb.HeartbeatRequest, now clock.Time) {
	c, err := s.liveSession(request.Session)
	if err != nil {
		return
	}
	c.reporter.heardAt = now
	report := request.Report
	if report.GetSequence() <= c.reporter.sequence {
		return
	}
	c.reporter.sequence = report.Sequence
	s.counts.Clients.Add(report)
	for _, moved := range report.Traffic {
		if seg := s.segments[moved.Segment]; seg != nil {
			seg.traffic.Add(moved)
		} else if d := s.disks[moved.Segment]; d != nil {
			d.traffic.Add(moved)
		}
	}
}

// HeardSince reports whether each client that is not silent has sent a heartbeat since then.
func (s *State) HeardSince(then clock.Time) bool {
	for _, c := range s.sessions {
		if c.endedIn == 0 && c.silence < silentAfter && c.reporter.heardAt < then {
			return false
		}
	}
	return true
}
