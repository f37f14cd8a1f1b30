// This file orders values by how lately they were put or read, for a drain to move the most valuable first.
// The eviction policy cannot do that, since it only names the least valuable.

package state

import (
	"cmp"
	"container/heap"
	"math/bits"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	maxMoments = 4096
	// The values of one turnover of the pool fall into about so many bands.
	bandsPerPool = 64
)

// timeline turns the time of a read into the version that a put would then have had, since the
// time of a put is not kept. It grows coarser towards the past.
type timeline []moment

type moment struct {
	at      sys.Time
	version uint64
}

func (t *timeline) note(now moment) {
	if n := len(*t); n > 0 && now.at.Sub((*t)[n-1].at) < time.Millisecond {
		return
	}
	if len(*t) == maxMoments {
		for i := range maxMoments / 4 {
			(*t)[i] = (*t)[2*i]
		}
		*t = slices.Delete(*t, maxMoments/4, maxMoments/2)
	}
	*t = append(*t, now)
}

// versionAt returns 0 for a time before the first moment.
func (t timeline) versionAt(at sys.Time, now moment) uint64 {
	i, _ := slices.BinarySearchFunc(t, at+1, func(m moment, at sys.Time) int { return cmp.Compare(m.at, at) })
	if i == 0 {
		return 0
	}
	before, after := t[i-1], now
	if i < len(t) {
		after = t[i]
	}
	return before.version + uint64(float64(after.version-before.version)*float64(at-before.at)/float64(max(1, after.at-before.at)))
}

// mover is a job with its heat: its version or, if that is later, the version at the time of its last read.
type mover struct {
	job
	heat uint64
}

func (l *Leader) moverOf(id index.ID, o *wire.Object, now sys.Time) mover {
	read := l.timeline.versionAt(l.objects.Extra(id).ReadAt, moment{now, l.Counters().NextID})
	return mover{job{id: id, version: o.Version, size: o.Size()}, max(o.Version, read)}
}

// band is the same for values that were last used at about the same time, as the blocks and the ranks of one
// conversation are. It is so also in separate drains.
func (l *Leader) band(m mover) uint64 {
	return m.heat >> max(0, bits.Len(uint(l.objects.Len()/bandsPerPool))-1)
}

// movers is a heap with the hottest first. The blocks of a chain that were read together come in the order of their puts.
type movers []mover

func (h *movers) add(m mover) { heap.Push(h, m) }
func (h *movers) dropFirst()  { heap.Pop(h) }

func (h *movers) Len() int      { return len(*h) }
func (h *movers) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *movers) Push(m any)    { *h = append(*h, m.(mover)) }

func (h *movers) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.heat > b.heat || a.heat == b.heat && a.version < b.version
}

func (h *movers) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
