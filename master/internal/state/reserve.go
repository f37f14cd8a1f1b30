package state

import (
	"slices"

	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	// stashShare keeps all stashes together under 0.5% of the pool.
	stashShare = 201
	// maxReservations bounds what one session can make the master remember.
	maxReservations = 1 << 20
	// usualGrant is about the encoded size of one replica in one extent.
	usualGrant = 20
)

// reserve plans space for each size, and returns their statuses and the encoded
// replicas of those that it granted.
func (p *Plan) reserve(c *session, request *pb.Reserve) (statuses, grants []byte) {
	p.thaw()
	statuses, grants = make([]byte, len(request.Sizes)), make([]byte, 0, usualGrant*(len(request.Sizes)+2))
	keys := p.findEach(c.tenant, request.Keys)
	for i := range request.Keys.Len() {
		id, _, _ := keys.next()
		if _, exists := p.standing(id); exists && !request.Replace && !p.objects.Extra(id).changing {
			statuses[i] = byte(pb.Status_STATUS_EXISTS)
		} else if id == index.None && p.outOfKeys() {
			statuses[i] = byte(pb.Status_STATUS_TOO_MANY_KEYS)
		}
	}
	pl := p.newPlacer(c, request)
	defer pl.putBack(&pl.unspilled)
	// Once a size has failed, larger ones would too, at the same cost each.
	failedSize, failure := uint64(object.MaxSize+1), pb.Status_STATUS_NO_SPACE
	if c.reservations.len() >= maxReservations {
		failedSize = 0
	}
	for i, size := range request.Sizes {
		switch {
		case statuses[i] != byte(pb.Status_STATUS_OK):
		case request.Claim && p.claims.holds(keys.key(i), p.now.Time):
			statuses[i] = byte(pb.Status_STATUS_EXISTS)
		case size >= failedSize:
			statuses[i] = byte(failure)
		case pl.stash && p.stashed+size*uint64(pl.wanted) > pl.capacity/stashShare:
			statuses[i] = byte(pb.Status_STATUS_NO_SPACE)
		default:
			replicas, status := pl.place(size)
			if statuses[i] = byte(status); status != pb.Status_STATUS_OK {
				failedSize, failure = size, status
				continue
			}
			grants = object.AppendReplicas(grants, replicas)
			if request.Claim {
				p.claims.add(keys.key(i), claim{c, replicas[0].ID, p.now.Time})
			}
		}
	}
	pl.countRefusals(statuses)
	return statuses, grants
}

// place reserves up to the wanted number of replicas, and succeeds with one.
func (pl *placer) place(size uint64) ([]object.Replica, pb.Status) {
	pl.replicas, pl.extents, pl.taken = pl.replicas[:0], pl.extents[:0], pl.taken[:0]
	for len(pl.replicas) < pl.wanted {
		first := len(pl.extents)
		heldBack, _ := pl.heldBack()
		pl.sharing = heldBack > 0 && pl.only == nil && size <= (pl.capacity-heldBack)/heldShare
		status := pl.placeReplica(size)
		if pl.sharing && status != pb.Status_STATUS_OK {
			pl.sharing = false
			status = pl.placeReplica(size)
		}
		if status != pb.Status_STATUS_OK {
			if len(pl.replicas) == 0 {
				return nil, status
			}
			break
		}
		replica := object.Replica{ID: pl.nextID, Extents: slices.Clip(pl.extents[first:])}
		pl.nextID++
		pl.replicas, pl.anyReserve = append(pl.replicas, replica), true
		pl.free -= size
		if pl.stash {
			pl.stashed += size
		}
		for _, e := range replica.Extents {
			pl.taken = append(pl.taken, pl.segments[e.Segment])
		}
		pl.notePlaced(size)
		pl.log(opReserve, pl.session.id, codec.Flag(pl.stash))
		pl.entry = replica.Append(pl.entry)
	}
	return pl.replicas, pb.Status_STATUS_OK
}

// placeReplica appends the extents of one replica to pl.extents, and evicts what
// it must. If no eviction would be enough, it evicts nothing.
func (pl *placer) placeReplica(size uint64) pb.Status {
	if !pl.chooseEligible(size) {
		if size <= pl.mounted {
			return pb.Status_STATUS_WAIT // a silent holder may be back soon
		}
		return pb.Status_STATUS_NO_SPACE
	}
	if pl.fitFree(size) {
		return pb.Status_STATUS_OK
	}
	entry, journal, changing, free := len(pl.entry), pl.journal.Mark(), len(pl.changing), pl.free
	evicted := pl.counts.Evicted
	pl.counts.EvictionTries++
	defer pl.putBack(&pl.passedOver)
	for retryAt := uint64(0); ; {
		if pl.free >= max(size, retryAt) && pl.shouldSpan(size) {
			if pl.span(size) {
				return pb.Status_STATUS_OK
			}
			// A try costs more than an eviction, so a number of those come first.
			retryAt = pl.free + size/fewExtents
		}
		id, victim, status := pl.nextVictim()
		if id == index.None {
			if pl.span(size) {
				return pb.Status_STATUS_OK
			}
			// A plan that is out of effort keeps its evictions, for the next to go on from.
			if status != pb.Status_STATUS_AGAIN {
				pl.entry, pl.free = pl.entry[:entry], free
				pl.journal.Rewind(journal)
				pl.spare(changing)
				pl.counts.Evicted = evicted
				pl.counts.EvictionFailures++
			}
			return status
		}
		pl.relieving = pl.relieving || pl.config.EvictionRatio > 0
		if pl.takePlaceOf(id, victim, size) {
			return pb.Status_STATUS_OK
		}
		if pl.evict(id, victim); pl.fitLoosened(size) {
			return pb.Status_STATUS_OK
		}
	}
}
