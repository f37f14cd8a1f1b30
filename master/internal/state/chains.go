// This file remembers where a chain of blocks is, so that its next blocks can be put on the same host.
//
// A put does not say which chain it continues. But an engine first asks which of a prompt's blocks exist, and the keys
// that are missing then follow the last one that is there. None of this bears on safety: a wrong hint, or a lost one,
// only changes where a value goes.

package state

import (
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	// A hint must last from a prompt's lookup to its put. The table has about one for each key of the pool, within these bounds.
	minHints, maxHints = 1 << 10, 1 << 20
	// continued takes the place of a segment in the hint for a key that others have been told to follow.
	continued = math.MaxUint32
)

// hints maps the hash of a key to a segment, and a new hint replaces any in its place. Lookups write them side by side.
// Each has the high half of the hash above the segment's id. The table is empty while the pool has only one host.
type hints []atomic.Uint64

func (t hints) set(hash uint64, to wire.SegmentID) {
	t[hash&uint64(len(t)-1)].Store(hash>>32<<32 | uint64(to))
}

// get returns 0 if there is no hint.
func (t hints) get(hash uint64) wire.SegmentID {
	if hint := t[hash&uint64(len(t)-1)].Load(); hint>>32 == hash>>32 {
		return wire.SegmentID(hint)
	}
	return 0
}

// fitHints replaces the table if the pool has outgrown it.
func (l *Leader) fitHints() {
	if size := min(max(1<<bits.Len(uint(l.objects.Len())), minHints), maxHints); len(l.Hosts()) < 2 {
		l.hints = nil
	} else if len(l.hints) < size {
		l.hints = make(hints, size)
	}
}

// chain follows the keys of one existence check.
type chain struct {
	last     index.ID // the key before this one, if that is present
	lastHash uint64
	follows  wire.SegmentID // where the present run of missing keys is to go, or 0
}

// noteLink takes the next key of an existence check. Its id is None if it is missing.
//
// Only the first chain that continues a key follows it. A further one shows that the key ends a
// shared prefix, such as a system prompt, which must not draw every conversation to its host.
func (l *looker) noteLink(c *chain, id index.ID, hash uint64) {
	if id != index.None {
		*c = chain{last: id, lastHash: hash}
		return
	}
	if c.last != index.None && l.hints.get(c.lastHash) != continued {
		if o, _ := l.standing(c.last); len(o.Replicas) > 0 {
			c.follows = o.Replicas[0].Extents[0].Segment
			l.hints.set(c.lastHash, continued)
		}
	}
	if c.last = index.None; c.follows != 0 {
		l.hints.set(hash, c.follows)
	}
}

// hostOfChain returns the host of the chain that a call's keys continue, or nil.
func (l *Leader) hostOfChain(keys *finder) *host {
	if len(l.hints) > 0 && len(keys.hashes) > 0 {
		if seg := l.Segment(l.hints.get(keys.hashes[0])); seg != nil {
			return seg.AtHost()
		}
	}
	return nil
}
