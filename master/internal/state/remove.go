package state

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// matchSteps is how many steps of a regular expression count as examining one object.
const matchSteps = 256

func (p *Plan) remove(c *session, request *pb.Remove) []byte {
	statuses, keys := make([]byte, request.Keys.Len()), p.findEach(c.tenant, request.Keys)
	for i := range statuses {
		id, key, _ := keys.next()
		statuses[i] = byte(p.removeKey(c, id, key, request))
	}
	return statuses
}

// removeKey treats a key that this entry stores as absent: the two requests are
// concurrent, and the removal counts as the earlier.
func (p *Plan) removeKey(c *session, id index.ID, key []byte, request *pb.Remove) pb.Status {
	o, present := p.standing(id)
	if !present && !o.Spilled() { // The disk of an absent holder must not bring it back.
		return p.orClaimed(pb.Status_STATUS_NOT_FOUND, key, p.now.Time)
	}
	if request.Own && o.Writer != c.id {
		return pb.Status_STATUS_NOT_FOUND
	}
	if status := p.removable(id, &o, request.Force); status != pb.Status_STATUS_OK {
		return status
	}
	if request.Segment == "" {
		p.delete(id)
		return pb.Status_STATUS_OK
	}
	before := len(o.Replicas)
	o.Replicas = slices.DeleteFunc(o.Replicas, p.on(request.Segment))
	if o.Spilled() && p.disks[o.OnDisk.Disk].Address == request.Segment {
		o.OnDisk = object.OnDisk{}
	} else if len(o.Replicas) == before {
		return pb.Status_STATUS_NOT_FOUND
	}
	o.Wanted = min(o.Wanted, uint32(max(1, len(o.Replicas)))) // or repair would bring it back
	p.rewrite(id, &o)
	return pb.Status_STATUS_OK
}

func (p *Plan) removable(id index.ID, o *object.Object, force bool) pb.Status {
	switch {
	case p.objects.Extra(id).changing:
		return pb.Status_STATUS_AGAIN
	case !force && p.now.Time < p.leaseEnd(id):
		return pb.Status_STATUS_LEASED
	case p.tasks.busy[o.Version] > 0:
		return pb.Status_STATUS_BUSY
	}
	return pb.Status_STATUS_OK
}

// on returns a test of whether a standing replica has bytes on a segment of that name.
func (s *State) on(name string) func(object.Replica) bool {
	return func(r object.Replica) bool {
		return slices.ContainsFunc(r.Extents, func(e object.Extent) bool { return s.segments[e.Segment].Address == name })
	}
}

// Purge is the Purge of a change, for a caller that has no session.
func (p *Plan) Purge(tenant string, purge *pb.Purge) (removed uint64, cursor *pb.Cursor, err error) {
	if err = p.join(); err == nil {
		removed, cursor = p.purge(tenant, purge)
	}
	return removed, cursor, err
}

// purge removes the tenant's keys from one stretch of the index.
func (p *Plan) purge(tenant string, purge *pb.Purge) (removed uint64, cursor *pb.Cursor) {
	// Check has refused a pattern that does not compile.
	pattern, size := regexp.MustCompile(purge.Pattern), 0
	if purge.Pattern != "" {
		size, _ = pb.PatternSize(purge.Pattern)
	}
	for id, prefix := resume(purge.Cursor, p.term), p.scoped(tenant, nil); id < p.objects.End(); id++ {
		if p.effort--; p.effort < 0 || len(p.entry) >= fullEntry {
			return removed, &pb.Cursor{Term: p.term, Next: id}
		}
		if !p.objects.InUse(id) {
			continue
		}
		key, ours := bytes.CutPrefix(p.objects.Key(id), prefix)
		if p.effort -= len(key) * size / matchSteps; !ours || size > 0 && !pattern.Match(key) {
			continue
		}
		o, present := p.standing(id)
		if !present && !o.Spilled() {
			continue
		}
		switch p.removable(id, &o, purge.Force) {
		case pb.Status_STATUS_OK:
			p.delete(id)
			removed++
		case pb.Status_STATUS_AGAIN:
			return removed, &pb.Cursor{Term: p.term, Next: id}
		default:
		}
	}
	return removed, nil
}
