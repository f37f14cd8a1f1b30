package state

import (
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/wire"
)

// SizeBounds are Mooncake's buckets for the sizes of values.
var SizeBounds = [...]uint64{4 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20}

// Counts is what this member has planned, and been told, while it led. Followers
// count nothing, so that a group's counts add up.
type Counts struct {
	// Clients is the sum of their reports.
	Clients observe.Counts
	Evicted Evicted
	// EvictionTries counts the replicas that found no free space, and EvictionFailures those for which none could be made.
	EvictionTries, EvictionFailures uint64
	// Spilled is the values written to disks, and Promoted those brought back.
	Spilled, Promoted Amount
	Refused           Refusals
	// PromotionsQueued counts the values that were to be brought back.
	PromotionsQueued uint64
	// Partial counts the values that got fewer replicas than they asked for.
	Partial uint64
	// Revokes counts the changes that gave back one reservation of a put or a copy, BatchRevokes those that gave back
	// more, and BatchRevoked their reservations.
	Revokes, BatchRevokes, BatchRevoked uint64
	// SetAsides counts the reservations that sessions had when they ended, and Reclaims those that were freed later.
	SetAsides, Reclaims uint64
	// Remounts counts the kept segments that were taken up.
	Remounts      uint64
	Copies, Moves Steps
	TasksEnded    uint64
	// DiskBypasses counts the times that a put gave up on a slow disk.
	DiskBypasses uint64
	// Silences counts the times that a client fell silent, and Recoveries those that it was then heard again.
	Silences, Recoveries uint64
	// Stored is the values committed. Sizes has them by SizeBounds, with the larger ones last.
	Stored Amount
	Sizes  [len(SizeBounds) + 1]uint64
}

// Steps counts the steps of tasks that were handed to a holder, and those that it then made or gave back.
type Steps struct{ Started, Ended, Revoked uint64 }

func (c *Counts) stepsOf(t *task) *Steps {
	if t.Move {
		return &c.Moves
	}
	return &c.Copies
}

func (c *Counts) noteRevoked(reservations uint64) {
	if reservations == 1 {
		c.Revokes++
	} else if reservations > 1 {
		c.BatchRevokes, c.BatchRevoked = c.BatchRevokes+1, c.BatchRevoked+reservations
	}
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

func (e *Evicted) note(o *wire.Object) {
	e.add(o.Size())
	if o.Spilled() {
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

func (m *member) countReport(t *tenant, report *wire.Report) {
	t.Notes.Hits, t.Notes.Misses = t.Notes.Hits+report.Hits, t.Notes.Misses+report.Misses
	m.counts.Clients.Add(report)
	for _, moved := range report.Traffic {
		if m.Segment(moved.Segment) != nil || m.Disk(moved.Segment) != nil {
			obtain(m.traffic, moved.Segment).Add(moved)
		}
	}
}
