package state

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/wire"
)

// Offload is the leader's policy for the holders' disks.
type Offload struct {
	Refused bool
	// OnEvict writes a value to disk only when its memory is wanted, not when it is put.
	OnEvict bool
	// Wait is how long a put waits for victims to reach a disk.
	Wait time.Duration
	// TTL is how long the records of an absent holder's disk or kept segment last.
	TTL time.Duration
	// PromoteAfter is how many reads bring a value back to memory; 0 for never.
	PromoteAfter uint8
}

// AttachDisk plans a session's disk, which may be one that the cluster knows.
func (p *Plan) AttachDisk(request *wire.MountRequest) error {
	c, err := p.alter(request.Session, subject{kind: region, id: request.Segment.Region})
	if err != nil || c.Disk() != nil {
		return err
	}
	if p.config.Offload.Refused {
		return fmt.Errorf("%w: the master runs with --enable_offload=false; leave that out", ErrInvalid)
	}
	described := proto.CloneOf(request.Segment)
	switch known := p.DiskOf(described.Region); {
	case known != nil:
		described.Id = known.Id
	case len(p.disks)+p.attached >= wire.MaxSegments:
		return pastLimit(wire.MaxSegments, "disks")
	default:
		described.Id = p.nextSegment()
		p.attached++
	}
	p.tail.Attach(c, described)
	return nil
}

func attached(d *disk) bool { return d.Holder() != nil }

func (l *Leader) overdue(d *disk) bool {
	return d.Holder() == nil && l.disks[d.Id].absence >= l.config.Offload.TTL
}

func (l *Leader) diskReachable(d *disk, avoid []wire.SegmentID) bool {
	return l.serves(d.Holder(), d.Id, avoid)
}
