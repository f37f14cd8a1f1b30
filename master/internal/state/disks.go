package state

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/tally"
	"github.com/mooncake/mooncake/master/internal/index"
)

// Offload is the leader's policy for the holders' disks.
type Offload struct {
	Refused bool
	// OnEvict writes a value to disk only when its memory is wanted, not when it is put.
	OnEvict bool
	// Wait is how long a put waits for victims to reach a disk.
	Wait time.Duration
	// TTL is how long the records of an absent holder's disk are kept.
	TTL time.Duration
	// PromoteAfter is how many reads bring a value back to memory; 0 for never.
	PromoteAfter uint8
}

// disk is a holder's disk tier. It outlives the holder's session, and with it
// the records of what it has, so that a restarted holder can offer that again.
//
// Invariant: a copy on disk counts only while the object lists it. What is
// removed or replaced meanwhile is thus never served again, whatever the disk has.
type disk struct {
	*pb.Segment          // replaced, never changed; its Session is 0 while the holder is away
	holder      *session // or nil
	diskWork
	traffic tally.Traffic
}

func (d *disk) reachable(avoid []object.SegmentID) bool { return d.holder.serves(d.Id, avoid) }

// AttachDisk plans a session's disk, which may be one that the cluster knows.
func (p *Plan) AttachDisk(request *pb.MountRequest) error {
	c, err := p.aloneFor(request.Session)
	if err != nil || c.disk != nil {
		return err
	}
	if p.config.Offload.Refused {
		return fmt.Errorf("%w: the master runs with --enable_offload=false; leave that out", ErrInvalid)
	}
	described := proto.CloneOf(request.Segment)
	described.Id = p.nextSegment
	for _, known := range inOrder(p.disks) {
		if known.Region == described.Region {
			described.Id = known.Id
		}
	}
	if described.Id == p.nextSegment && len(p.disks) >= pb.MaxSegments {
		return pastLimit(pb.MaxSegments, "disks")
	}
	p.log(opAttach, c.id)
	p.entry = appendSegment(p.entry, described)
	return nil
}

func (a *applier) attach() error {
	c, described := a.sessions[a.r.Uint()], readSegment(a.r)
	known := a.disks[described.Id]
	if err := a.check(c != nil && c.endedIn == 0 && c.disk == nil && (known != nil || described.Id >= a.nextSegment)); err != nil {
		return err
	}
	a.detach(known) // The session of a holder that was killed may not have expired yet.
	described.Session = c.id
	c.disk = &disk{Segment: described, holder: c}
	a.disks[described.Id], a.nextSegment = c.disk, max(a.nextSegment, described.Id+1)
	a.topology++
	return nil
}

func (a *applier) detach(d *disk) {
	if d == nil || d.holder == nil {
		return
	}
	d.holder.disk = nil
	*d = disk{Segment: proto.CloneOf(d.Segment)}
	d.Session = 0
	a.topology++
}

func (s *State) overdue(d *disk) bool { return d.holder == nil && d.absence >= s.config.Offload.TTL }

func (a *applier) expire() error {
	d := a.disks[a.r.Uint32()]
	if err := a.check(d != nil && d.holder == nil); err != nil {
		return err
	}
	delete(a.disks, d.Id)
	a.sweepAgain = true
	return nil
}

// demote leaves an object with only its copy on disk.
func (a *applier) demote() error {
	key, cool := a.r.Bytes(), a.r.Bool()
	id, _ := a.findNext(key)
	if err := a.check(id != index.None && a.object(id).OnDisk.Disk != 0); err != nil {
		return err
	}
	o := a.vacate(id, cool)
	o.Replicas = nil
	a.preserve(id)
	a.value = o.Append(a.value[:0])
	a.objects.SetValue(id, a.value) // It had no home, and has none.
	a.setRanked(id, 0, false)
	return nil
}
