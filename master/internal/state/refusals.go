package state

import (
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// Refusals counts the values whose puts failed for want of space, by cause.
type Refusals struct {
	// NoHolder: no segment is mounted, or those that would do are out of reach.
	NoHolder uint64
	// TooLarge: the value is larger than the pool.
	TooLarge uint64
	// Leased: what could make room has been looked up too recently.
	Leased uint64
	// Writing: the room is reserved for other puts, or set aside for lost writers.
	Writing uint64
	// Pinned: only pinned values are left to evict.
	Pinned uint64
	// Quota: the tenant is at its quota, or has none.
	Quota uint64
}

// countRefusals counts the statuses that end a put.
func (pl *placer) countRefusals(statuses []byte) {
	for i, status := range statuses {
		switch status := wire.Status(status); {
		case pl.stash:
		case status == wire.Status_STATUS_OVER_QUOTA || status == wire.Status_STATUS_NO_QUOTA:
			pl.tenant.Notes.Rejects++
			pl.counts.Refused.Quota++
		case pl.ends(status):
			*pl.cause(pl.request.Sizes[i])++
		}
	}
}

// ends reports whether a status ends a put for want of space.
func (pl *placer) ends(status wire.Status) bool {
	return status == wire.Status_STATUS_NO_SPACE || status == wire.Status_STATUS_WAIT && pl.request.LastTry
}

// cause returns the counter for a value that found no room. Of several causes it names the first.
func (pl *placer) cause(size uint64) *uint64 {
	switch {
	case size > pl.capacity:
		var pool uint64
		for _, seg := range pl.Segments() {
			if pool += seg.Size; pool >= size {
				return &pl.counts.Refused.NoHolder
			}
		}
		if pool == 0 {
			return &pl.counts.Refused.NoHolder
		}
		return &pl.counts.Refused.TooLarge
	case pl.siding.leased.first().id != index.None || pl.thawed < len(pl.Cooling()):
		return &pl.counts.Refused.Leased
	case pl.Totals().Reserved > pl.Totals().Stashed || pl.Totals().SetAside > 0 || pl.anyReserve:
		return &pl.counts.Refused.Writing
	}
	return &pl.counts.Refused.Pinned
}
