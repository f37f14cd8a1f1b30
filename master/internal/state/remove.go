package state

import (
	"bytes"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/sizing"
)

func (p *Plan) remove(c *session, request *wire.Remove) []byte {
	statuses, keys := make([]byte, request.Keys.Len()), p.findEach(c.Identity().Tenant, request.Keys)
	for i := range statuses {
		id, key, _ := keys.next()
		statuses[i] = byte(p.removeKey(c, id, key, request))
	}
	return statuses
}

// removeKey plans the removal of one key. A key that is first stored by this same entry counts as absent: the
// two requests are concurrent, so the removal may be taken as the earlier.
func (p *Plan) removeKey(c *session, id index.ID, key []byte, request *wire.Remove) wire.Status {
	o, present := p.standing(id)
	if !present && !p.mayReturn(id, &o) {
		return p.orClaimed(wire.Status_STATUS_NOT_FOUND, key, p.now.Time)
	}
	if request.Own && o.Writer != c.ID() {
		return wire.Status_STATUS_NOT_FOUND
	}
	if status := p.removable(id, &o, request.Force); status != wire.Status_STATUS_OK {
		return status
	}
	if request.Segment == "" {
		p.noteGone(id, sizing.Removed)
		p.delete(id)
		return wire.Status_STATUS_OK
	}
	o = p.recoverable(id)
	before := len(o.Replicas)
	o.Replicas = slices.DeleteFunc(o.Replicas, p.on(request.Segment))
	if o.Spilled() && p.Disk(o.OnDisk.Disk).Address == request.Segment {
		o.OnDisk = wire.OnDisk{}
	} else if len(o.Replicas) == before {
		return wire.Status_STATUS_NOT_FOUND
	}
	standing := slices.DeleteFunc(slices.Clone(o.Replicas), p.Lost)
	o.Wanted = min(o.Wanted, uint32(max(1, len(standing)))) // Otherwise repair would restore the replica.
	p.rewriteAs(id, &o, sizing.Removed)
	return wire.Status_STATUS_OK
}

// mayReturn reports whether a value that is absent has a copy with a holder that is away. It must be removed like any
// other, or it would come back with that holder.
func (p *Plan) mayReturn(id index.ID, o *wire.Object) bool {
	return o.Spilled() || p.waitingOn(id) != nil
}

func (p *Plan) removable(id index.ID, o *wire.Object, force bool) wire.Status {
	switch {
	case p.objects.Extra(id).Changing:
		return wire.Status_STATUS_AGAIN
	case !force && p.now.Time < p.valueLeaseEnd(id):
		return wire.Status_STATUS_LEASED
	case p.tasks.busy[o.Version] > 0:
		return wire.Status_STATUS_BUSY
	}
	return wire.Status_STATUS_OK
}

// Purge plans one step of removing all keys, for the HTTP routes, which have no session.
func (p *Plan) Purge(tenant string, purge *wire.Purge) (removed uint64, cursor *wire.Cursor, err error) {
	if err = p.join(); err == nil {
		removed, cursor = p.purge(tenant, purge)
	}
	return removed, cursor, err
}

// purge removes the tenant's keys from one stretch of the index.
func (p *Plan) purge(tenant string, purge *wire.Purge) (removed uint64, cursor *wire.Cursor) {
	for id, prefix := resume(purge.Cursor, p.term), p.scoped(tenant, nil); id < p.objects.End(); id++ {
		p.effort--
		if p.effort < 0 || len(p.entry) >= fullEntry {
			return removed, &wire.Cursor{Term: p.term, Next: id}
		}
		if !p.objects.InUse(id) || !bytes.HasPrefix(p.objects.Key(id), prefix) {
			continue
		}
		o, present := p.standing(id)
		if !present && !p.mayReturn(id, &o) {
			continue
		}
		switch p.removable(id, &o, purge.Force) {
		case wire.Status_STATUS_OK:
			p.noteGone(id, sizing.Removed)
			p.delete(id)
			removed++
		case wire.Status_STATUS_AGAIN:
			return removed, &wire.Cursor{Term: p.term, Next: id}
		default:
		}
	}
	return removed, nil
}

// purgeMatches is one step of a removal by pattern, whose keys have been matched already.
func (p *Plan) purgeMatches(c *session, purge *wire.Purge, matches *wire.Listing) (removed uint64, cursor *wire.Cursor) {
	statuses, cursor := p.remove(c, &wire.Remove{Keys: matches.GetKeys(), Force: purge.Force}), matches.GetCursor()
	if bytes.IndexByte(statuses, byte(wire.Status_STATUS_AGAIN)) >= 0 {
		cursor = &wire.Cursor{Term: p.term, Next: resume(purge.Cursor, p.term)}
	}
	return uint64(bytes.Count(statuses, []byte{byte(wire.Status_STATUS_OK)})), cursor
}
