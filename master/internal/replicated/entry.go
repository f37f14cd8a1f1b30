package replicated

import (
	"errors"
	"fmt"

	"github.com/mooncake/mooncake/internal/wire"
)

// The tags of an entry's operations are stored data: never renumber or reuse one.
const (
	opFound   = 1
	opOpen    = 2
	opEnd     = 3
	opMount   = 4
	opReserve = 5
	opRelease = 6
	opStore   = 7
	opDelete  = 8
	opThaw    = 9
	opAnswer  = 10
	opDrain   = 11
	opUnmount = 12
	opAttach  = 13
	opExpire  = 14
	opDemote  = 15
	// These came with format 2.
	opKeep   = 16
	opResume = 17
	opForget = 18
	opQuota  = 19
	opLesson = 20
)

// Entry is a log entry being written: its format, the term that it was planned in, the
// number of entries applied before it, and then operations, each a tag and its fields.
//
// The first entry of a higher format is what moves the cluster to that format. A new
// operation may be written only while Counters.Format is at least the format that brought it.
type Entry []byte

// NewEntry starts an entry in the memory of buffer.
func NewEntry(buffer []byte, format, term, applied uint64) Entry {
	return wire.AppendUints(buffer[:0], format, term, applied)
}

func (e *Entry) add(fields ...uint64) { *e = wire.AppendUints(*e, fields...) }

// Found gives the cluster its id.
func (e *Entry) Found(cluster uint64) { e.add(opFound, cluster) }

// Open starts a session.
func (e *Entry) Open(identity Identity) { *e = appendIdentity(append(*e, opOpen), identity) }

// End ends a session, unmounts its segments or lets them wait, and detaches its disk.
func (e *Entry) End(c *Session) { e.add(opEnd, c.ID()) }

// Mount adds a segment.
func (e *Entry) Mount(c *Session, seg *wire.Segment) {
	*e = appendSegment(wire.AppendUints(*e, opMount, c.ID()), seg)
}

// Drain marks a segment as being emptied.
func (e *Entry) Drain(seg *Segment) { e.add(opDrain, uint64(seg.Id)) }

// Unmount drops a segment.
func (e *Entry) Unmount(seg *Segment) { e.add(opUnmount, uint64(seg.Id)) }

// Attach gives a session a disk, which is described as a segment is.
func (e *Entry) Attach(c *Session, disk *wire.Segment) {
	*e = appendSegment(wire.AppendUints(*e, opAttach, c.ID()), disk)
}

// Expire forgets a disk whose holder is away.
func (e *Entry) Expire(d *Disk) { e.add(opExpire, uint64(d.Id)) }

// Reserve takes the replica's space for a session.
func (e *Entry) Reserve(c *Session, stash bool, replica wire.Replica) {
	*e = replica.Append(wire.AppendUints(*e, opReserve, c.ID(), wire.Flag(stash)))
}

// Release frees a reservation.
func (e *Entry) Release(c *Session, res *Reservation) { e.add(opRelease, c.ID(), res.ID) }

// Store sets a scoped key to an encoded object. Its new replicas are reservations of
// the session, which is 0 if there are none.
func (e *Entry) Store(session uint64, key, object []byte) {
	*e = wire.AppendBytes(wire.AppendBytes(wire.AppendUints(*e, opStore, session), key), object)
}

// Delete removes an object. Its space cools first, or else is free at once.
func (e *Entry) Delete(key []byte, cool bool) { e.vacate(opDelete, key, cool) }

// Demote is Delete for an object that keeps its copy on disk.
func (e *Entry) Demote(key []byte, cool bool) { e.vacate(opDemote, key, cool) }

func (e *Entry) vacate(op uint64, key []byte, cool bool) {
	*e = wire.AppendUints(wire.AppendBytes(wire.AppendUints(*e, op), key), wire.Flag(cool))
}

// Thaw frees the n extents that have been cooling longest.
func (e *Entry) Thaw(n int) { e.add(opThaw, uint64(n)) }

// Answer ends a client's change, and records its encoded outcome.
func (e *Entry) Answer(c *Session, lane uint32, sequence uint64, outcome []byte) {
	*e = wire.AppendBytes(wire.AppendUints(*e, opAnswer, c.ID(), uint64(lane), sequence), outcome)
}

// LessonFormat is the format that brought lessons.
const LessonFormat = 2

// Lesson replaces View.Lesson.
func (e *Entry) Lesson(lesson []byte) { *e = wire.AppendBytes(append(*e, opLesson), lesson) }

// ErrFormat reports an entry or a snapshot of a later release. Its text is the cure.
var ErrFormat = errors.New("run the release that wrote it, or a later one")

func checkFormat(what string, format, newest uint64) error {
	if format < 1 || format > newest {
		return fmt.Errorf("%s has format version %d and this build reads version %d; %w", what, format, newest, ErrFormat)
	}
	return nil
}

func appendIdentity(b []byte, c Identity) []byte {
	return wire.AppendBytes(wire.AppendBytes(wire.AppendUints(b, c.ID, c.Nonce), c.Tenant), c.Name)
}

func readSession(r *wire.Reader) *Session {
	return &Session{identity: Identity{r.Uint(), r.Uint(), string(r.Bytes()), string(r.Bytes())}, reservations: newReservations()}
}

func appendSegment(b []byte, seg *wire.Segment) []byte {
	b = wire.AppendUints(b, uint64(seg.Id), seg.Region, seg.Size)
	return wire.AppendBytes(wire.AppendBytes(b, seg.Address), seg.Host)
}

func readSegment(r *wire.Reader) *wire.Segment {
	seg := &wire.Segment{Id: r.Uint32(), Region: r.Uint(), Size: r.Uint(), Address: string(r.Bytes()), Host: string(r.Bytes())}
	if seg.Check() != nil {
		r.Fail()
	}
	return seg
}
