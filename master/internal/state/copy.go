package state

import (
	"cmp"
	"math"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// fetchBytes bounds one batch of copies, which holds its space until it is done.
const fetchBytes = 32 << 20

// current returns the object that a job or a copy is for, unless that has gone or is changing.
func (p *Plan) current(id index.ID, version uint64) (o wire.Object, ok bool) {
	if id == index.None || id >= p.objects.End() || !p.objects.InUse(id) || p.objects.Extra(id).Changing {
		return o, false
	}
	o, ok = p.standing(id)
	return o, ok && o.Version == version
}

// fetch hands a holder the next copies to make, each with space reserved in the holder's own segment. The
// holder reads the bytes into that space itself, so the rules for any writer's reservation cover it.
func (p *Plan) fetch(c *session) (orders []*wire.Order, grants []byte) {
	p.thaw()
	notes := p.notesOn(c)
	notes.copying, notes.promoting = false, false
	for _, seg := range c.Segments() {
		pl, work := p.newPlacer(c, &wire.Reserve{}), p.copiesTo(seg)
		pl.stash, pl.only = false, seg
		if work.spillingSince != 0 {
			pl.request.SpillWaitNs = int64(p.now.Sub(work.spillingSince))
		}
		budget := int64(fetchBytes)
		room := func() bool { return budget > 0 && len(orders) < wire.MaxCopies && p.effort > 0 }
		add := func(order *wire.Order, grant []wire.Replica) {
			orders, grants, budget = append(orders, order), wire.AppendReplicas(grants, grant), budget-int64(grant[0].Size())
		}
		// Tasks come first, at full speed. A step that must wait goes to the back of the queue.
		for n := len(work.steps); n > 0 && room(); n-- {
			next := work.steps[0]
			work.steps = work.steps[1:]
			if order, grant := pl.orderStep(next); order != nil {
				add(order, grant)
			}
		}
		for len(work.jobs) > 0 && room() && (p.repair.draining || notes.repairCredit > 0) {
			next := work.jobs[0]
			order, grant, status := pl.order(next)
			// The victims that would make room are still being written to disk. The job stays in the queue and
			// waits, as a put would. If it were dropped, a drain could end without having moved its value.
			if status == wire.Status_STATUS_SPILLING {
				work.spillingSince = cmp.Or(work.spillingSince, p.now.Time)
				break
			}
			// So does one that has run out of effort, or meets a leader that may evict nothing yet.
			if status == wire.Status_STATUS_AGAIN && p.effort < 0 || status == wire.Status_STATUS_WAIT && p.now.Sub(p.tookOverAt) < MaxWindow {
				break
			}
			work.jobs, work.jobBytes, work.spillingSince = work.jobs[1:], work.jobBytes-next.size, 0
			if order != nil {
				add(order, grant)
				notes.copying, notes.repairCredit = true, max(notes.repairCredit, 0)-int64(next.size)
			}
		}
		for ; len(work.promotions) > 0 && room(); work.promotions = work.promotions[1:] {
			next := work.promotions[0]
			work.jobBytes -= next.size
			if o, ok := p.current(next.id, next.version); ok && len(o.Replicas) == 0 {
				if order, grant, _ := pl.order(next); order != nil {
					add(order, grant)
					notes.promoting = notes.promoting || next.freeOnly
				}
			}
		}
		pl.putBack(&pl.unspilled)
	}
	return orders, grants
}

func (pl *placer) order(j job) (*wire.Order, []wire.Replica, wire.Status) {
	o, ok := pl.current(j.id, j.version)
	if !ok {
		return nil, nil, wire.Status_STATUS_AGAIN
	}
	order := &wire.Order{Entry: j.id, Object: o.Append(nil)}
	if pl.mayEvict, pl.smallest = !j.freeOnly, j.size; len(pl.Hosts()) > 1 {
		pl.host, pl.depth = pl.only.AtHost(), forKnownChain
	}
	if pl.Enforcing() {
		pl.owner, pl.incoming, pl.floor = pl.TenantOf(pl.objects.Key(j.id)), j.size, math.Inf(1)
	}
	pl.mark(j.id) // The source must not be evicted to make room for its own copy.
	grant, status := pl.place(j.size)
	if status != wire.Status_STATUS_OK {
		return nil, nil, status
	}
	pl.noteCopyGrant(pl.session.Tenant(), grant[0])
	return order, grant, status
}

// adopt makes a finished copy a replica, or releases it.
//
// Invariant: a copy counts only if the object still has the replica that it was read from. That replica's
// space has then never been reused, however long the copy took, and the value has been neither removed nor
// replaced. A disk checks for itself that it gives the version asked for. See
// testdata/copy_of_a_replaced_value.txt.
func (p *Plan) adopt(c *session, copied *wire.Copy) {
	res := c.Reservation(copied.Reservation)
	if res == nil || res.UsedIn == p {
		return
	}
	o, ok := p.current(copied.Entry, copied.Version)
	asked := p.tasks.running[res.ID]
	sourceStands := copied.Source == 0 || o.Has(copied.Source) // 0 is the copy on disk.
	ok = ok && sourceStands && o.Size() == res.Size() && !p.leaving(res.Replica)
	if ok {
		taken, staying := p.staying(&o)
		ok = (staying < int(o.Wanted) || asked != nil && asked.wanted(&o)) && !slices.Contains(taken, p.Segment(res.Extents[0].Segment))
	}
	if !ok {
		p.release(c, res)
		return
	}
	p.mark(copied.Entry)
	p.useUp(res)
	if len(o.Replicas) == 0 {
		p.counts.Promoted.add(o.Size())
		p.noteMovedFromDisk(&o)
	} else if t := p.tallyOf(&o); t != nil {
		t.settle(&t.moved, o.Size())
	}
	o.Replicas = append(o.Replicas, res.Replica)
	switch {
	case asked != nil:
		delete(p.tasks.running, res.ID)
		p.counts.stepsOf(asked.task).Ended++
		p.completeStep(asked, &o)
	case len(o.Replicas) > 1:
		p.repair.copied = true
	default:
		p.needsRepair = p.needsRepair || o.Wanted > 1
	}
	p.store(c.ID(), p.objects.Key(copied.Entry), &o)
}

// discard drops a copy that a client found to be corrupt. If it was the last one, the key is deleted, so that
// it can be stored again.
func (p *Plan) discard(c *session, corrupt *wire.Discard) {
	id := p.find(p.scoped(c.Identity().Tenant, corrupt.Key))
	switch o, present := p.standing(id); {
	case !present || p.objects.Extra(id).Changing:
	case o.Has(corrupt.Replica):
		o.Replicas = slices.DeleteFunc(o.Replicas, func(r wire.Replica) bool { return r.ID == corrupt.Replica })
		p.needsRepair = p.needsRepair || len(o.Replicas) > 0
		p.rewrite(id, &o)
	case corrupt.Replica == 0 && corrupt.Version == o.Version && o.Spilled() && p.meansThatDisk(corrupt, &o):
		o.OnDisk = wire.OnDisk{}
		p.rewrite(id, &o)
	}
}
