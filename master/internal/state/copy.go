package state

import (
	"cmp"
	"slices"

	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// fetchBytes bounds one batch of copies, which holds its space until it is done.
const fetchBytes = 32 << 20

// current returns the object that a job or a copy is for, unless that has gone or is changing.
func (p *Plan) current(id index.ID, version uint64) (o object.Object, ok bool) {
	if id == index.None || id >= p.objects.End() || !p.objects.InUse(id) || p.objects.Extra(id).changing {
		return o, false
	}
	o, ok = p.standing(id)
	return o, ok && o.Version == version
}

// fetch hands a holder its next jobs, each with space in its own segment. The
// holder reads the bytes itself, so a copy is fenced as any writer is.
func (p *Plan) fetch(c *session) (orders []*pb.Order, grants []byte) {
	p.thaw()
	c.copying = false
	for _, seg := range p.ring {
		if seg.holder != c {
			continue
		}
		pl := p.newPlacer(c, &pb.Reserve{})
		pl.stash, pl.only = false, seg
		if seg.spillingSince != 0 {
			pl.request.SpillWaitNs = int64(p.now.Sub(seg.spillingSince))
		}
		budget := int64(fetchBytes)
		room := func() bool { return budget > 0 && len(orders) < pb.MaxCopies && p.effort > 0 }
		add := func(order *pb.Order, grant []object.Replica) {
			orders, grants, budget = append(orders, order), object.AppendReplicas(grants, grant), budget-int64(grant[0].Size())
		}
		// Tasks come first, at full speed. A step that must wait goes to the back of the queue.
		for n := len(seg.steps); n > 0 && room(); n-- {
			next := seg.steps[0]
			seg.steps = seg.steps[1:]
			if order, grant := pl.orderStep(next); order != nil {
				add(order, grant)
			}
		}
		for len(seg.jobs) > 0 && room() && (p.repair.draining || c.repairCredit > 0) {
			next := seg.jobs[0]
			order, grant, status := pl.order(next)
			// It waits for the disk as a put would. Dropped, it would let a drain end without its value.
			if status == pb.Status_STATUS_SPILLING {
				seg.spillingSince = cmp.Or(seg.spillingSince, p.now.Time)
				break
			}
			seg.jobs, seg.jobBytes, seg.spillingSince = seg.jobs[1:], seg.jobBytes-next.size, 0
			if order != nil {
				add(order, grant)
				c.copying, c.repairCredit = true, max(c.repairCredit, 0)-int64(next.size)
			}
		}
		for ; len(seg.promotions) > 0 && room(); seg.promotions = seg.promotions[1:] {
			next := seg.promotions[0]
			if o, ok := p.current(next.id, next.version); ok && len(o.Replicas) == 0 {
				if order, grant, _ := pl.order(next); order != nil {
					add(order, grant)
				}
			}
		}
		pl.putBack(&pl.unspilled)
	}
	return orders, grants
}

func (pl *placer) order(j job) (*pb.Order, []object.Replica, pb.Status) {
	o, ok := pl.current(j.id, j.version)
	if !ok {
		return nil, nil, pb.Status_STATUS_AGAIN
	}
	order := &pb.Order{Entry: j.id, Object: o.Append(nil)}
	pl.mayEvict = pl.mayEvictFor(&o)
	pl.mark(j.id) // The source must not be evicted to make room for its own copy.
	grant, status := pl.place(j.size)
	if status != pb.Status_STATUS_OK {
		return nil, nil, status
	}
	return order, grant, status
}

// adopt makes a finished copy a replica, or releases it.
//
// Invariant: it counts only if the replica that it was read from still stands.
// That replica's space has then never been reused, however long the copy took,
// and the value has been neither removed nor replaced. A disk checks for itself
// that it gives the version asked for.
func (p *Plan) adopt(c *session, copied *pb.Copy) {
	res := c.reservations.find(copied.Reservation)
	if res == nil || res.usedIn == p {
		return
	}
	o, ok := p.current(copied.Entry, copied.Version)
	asked := p.tasks.running[res.ID]
	if ok = ok && (copied.Source == 0 || o.Has(copied.Source)) && o.Size() == res.Size() && !p.leaving(res.Replica); ok {
		taken, staying := p.staying(&o)
		ok = (staying < int(o.Wanted) || asked != nil && asked.wanted(&o)) && !slices.Contains(taken, p.segments[res.Extents[0].Segment])
	}
	if !ok {
		p.release(c, res)
		return
	}
	p.mark(copied.Entry)
	p.useUp(res)
	if len(o.Replicas) == 0 {
		p.counts.Promoted.add(o.Size())
	}
	o.Replicas = append(o.Replicas, res.Replica)
	switch {
	case asked != nil:
		delete(p.tasks.running, res.ID)
		p.completeStep(asked, &o)
	case len(o.Replicas) > 1:
		p.repair.copied = true
	default:
		p.repair.again = p.repair.again || o.Wanted > 1
	}
	p.store(c.id, p.objects.Key(copied.Entry), &o)
}

// discard drops a copy whose bytes are corrupt. With the last one the key goes,
// so that it can be stored again.
func (p *Plan) discard(c *session, corrupt *pb.Discard) {
	id := p.find(p.scoped(c.tenant, corrupt.Key))
	switch o, present := p.standing(id); {
	case !present || p.objects.Extra(id).changing:
	case o.Has(corrupt.Replica):
		o.Replicas = slices.DeleteFunc(o.Replicas, func(r object.Replica) bool { return r.ID == corrupt.Replica })
		p.repair.again = p.repair.again || len(o.Replicas) > 0
		p.rewrite(id, &o)
	case corrupt.Replica == 0 && corrupt.Version == o.Version && o.Spilled():
		o.OnDisk = object.OnDisk{}
		p.rewrite(id, &o)
	}
}
