package replicated

import (
	"encoding/binary"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// snapshotStep is how many objects one call of Next copies.
const snapshotStep = 4096

// Snapshot is the state as of one moment, read out in steps between which
// entries go on applying. An object that is about to change is copied first.
//
// Its bytes are the format as a uvarint, then frames, each behind its length as
// a little-endian uint64: one of everything but the objects, any number of keys
// and objects, and an empty one to show that nothing was cut off.
type Snapshot struct {
	state     *State
	out       []byte // the buffer that Next returns; it starts with the first frame
	started   bool
	preserved []byte
	next, end index.ID
	done      bool
}

// Snapshot starts a snapshot. The one before must have been released.
func (s *State) Snapshot() *Snapshot {
	s.snapshotEpoch++
	s.snapshot = &Snapshot{state: s, next: 1, end: s.objects.End(),
		out: appendFrame(wire.AppendUints(nil, s.counters.Format), s.appendTables(nil))}
	return s.snapshot
}

// Next returns the snapshot's next bytes, which may be none and are valid until the next
// call, and whether more follow.
func (sn *Snapshot) Next() (data []byte, more bool) {
	if sn.done {
		return nil, false
	}
	data = sn.out
	if sn.started {
		data = data[:0]
	}
	for stop := min(sn.end, sn.next+snapshotStep); sn.next < stop; sn.next++ {
		if sn.state.objects.InUse(sn.next) {
			sn.state.preserve(sn.next)
		}
	}
	if len(sn.preserved) > 0 {
		data, sn.preserved = appendFrame(data, sn.preserved), sn.preserved[:0]
	}
	sn.done = sn.next == sn.end
	if sn.done {
		data = appendFrame(data, nil)
	}
	sn.out, sn.started = data, true
	return data, !sn.done
}

// Release ends the snapshot, finished or not.
func (sn *Snapshot) Release() { sn.state.snapshot = nil }

// preserve copies an object into the snapshot under way, if that still lacks it.
func (s *State) preserve(id index.ID) {
	if slot, sn := s.objects.Extra(id), s.snapshot; sn != nil && slot.snapshotEpoch != s.snapshotEpoch {
		slot.snapshotEpoch = s.snapshotEpoch
		sn.preserved = wire.AppendBytes(wire.AppendBytes(sn.preserved, s.objects.Key(id)), s.objects.Value(id))
	}
}

func appendFrame(b, frame []byte) []byte {
	return append(binary.LittleEndian.AppendUint64(b, uint64(len(frame))), frame...)
}

func (v *View) appendTables(b []byte) []byte {
	n := v.counters
	b = wire.AppendUints(b, n.Cluster, n.Applied, n.NextID, uint64(n.NextSegment), n.Topology, n.Roster)
	b = wire.AppendUints(b, uint64(len(v.sessions)))
	for _, c := range inOrder(v.sessions) {
		b = wire.AppendUints(appendIdentity(b, c.identity), c.endedIn, uint64(len(c.lanes)))
		for _, l := range c.lanes {
			b = wire.AppendBytes(wire.AppendUints(b, l.sequence), l.outcome)
		}
		b = wire.AppendUints(b, uint64(c.reservations.len()))
		for _, res := range c.reservations.inOrder() {
			b = wire.AppendUints(res.Append(b), wire.Flag(res.stash))
		}
	}
	b = wire.AppendUints(b, uint64(len(v.pool.ring)))
	for _, seg := range v.pool.ring {
		b = appendSegment(wire.AppendUints(b, seg.holder.ID(), wire.Flag(seg.Draining())), seg.Segment)
	}
	b = wire.AppendUints(b, uint64(len(v.cooling)))
	for _, c := range v.cooling {
		b = wire.AppendUints(b, uint64(c.Segment), c.Offset, c.Length)
	}
	b = wire.AppendUints(b, uint64(len(v.disks)))
	for _, d := range inOrder(v.disks) {
		b = appendSegment(wire.AppendUints(b, d.Session), d.Segment)
	}
	if n.Format >= KeptFormat {
		b = v.appendKept(b)
	}
	if n.Format >= LessonFormat {
		b = wire.AppendBytes(b, v.lesson)
	}
	return v.appendQuotas(b)
}
