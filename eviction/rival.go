package eviction

import "github.com/mooncake/mooncake/internal/offheap"

const (
	// rivalKeys bounds the rival's memory. In a larger pool it follows a sample of the keys.
	rivalKeys = 4096
	// allowance is the share of LRU's hits that may be lost to learning.
	allowance = 0.005
	// The lead is capped so that old gains cannot
	// hide new losses, and a deficit below the margin is put down to chance.
	maxLead, margin = 0.25, 0.01
	// minUnit is in requests.
	minUnit = 512
)

// rival is the pool as LRU would keep it. It keeps score, so that the learned
// policy can act as LRU whenever what it has learned stops paying.
type rival struct {
	line    queues[uint64] // of hashes
	ids     *offheap.Table
	unused  []ID
	objects int // in the real pool
	// lead is the real pool's hits less the rival's.
	lead float64
	// request is how many keys one usually stores.
	request float64
}

func newRival() rival { return rival{line: newQueues[uint64](1), ids: offheap.NewTable(0)} }

func (r *rival) size() int { return min(r.objects, rivalKeys) }

// unit is what the lead is measured in: a pool of hits, among the keys that are followed. A request hits or misses
// as a whole, so a pool that holds few of them counts as larger, or chance would decide.
func (r *rival) unit() float64 {
	return float64(r.size()) * max(1, minUnit*r.request/float64(max(1, r.objects)))
}

func (r *rival) follows(hash uint64) bool {
	return uint64(uint32(hash>>16))*uint64(r.objects) < rivalKeys<<32
}

func (r *rival) find(hash uint64) ID {
	for search := r.ids.Search(offheap.Hash(hash)); ; {
		if id := search.Next(); id == 0 || *r.line.at(id) == hash {
			return id
		}
	}
}

func (r *rival) winning() bool { return r.lead < -margin*r.unit() }

// advance lets an epoch pass. A deficit fades within a few turnovers of the pool,
// since acting as LRU can never make it good.
func (r *rival) advance() { r.lead -= r.lead / epochsPerPool }

// use records a lookup of a key, which scores unless it repeats the last.
func (r *rival) use(key Key, repeat bool) {
	if !r.follows(key.Hash) {
		return
	}
	held := r.find(key.Hash) != 0
	if held && !repeat {
		r.lead -= 1 - allowance
	}
	if key.ID != 0 && !repeat {
		r.lead = min(r.lead+1, maxLead*r.unit())
	}
	// A key that only the real pool has would be put next.
	if held || key.ID != 0 {
		r.keep(key.Hash)
	}
}

// keep makes a key the most recently used.
func (r *rival) keep(hash uint64) {
	if !r.follows(hash) {
		return
	}
	if id := r.find(hash); id != 0 {
		r.line.moveToBack(0, id)
		return
	}
	// Two for one, so that it shrinks with the pool.
	for dropped := 0; dropped < 2 && r.ids.Len() >= max(1, r.size()); dropped++ {
		id, _ := r.line.take(0)
		r.ids.Remove(offheap.Hash(*r.line.at(id)), id)
		r.unused = append(r.unused, id)
	}
	id := ID(r.ids.Len() + 1)
	if n := len(r.unused); n > 0 {
		id, r.unused = r.unused[n-1], r.unused[:n-1]
	}
	r.line.add(id, hash)
	r.line.moveToBack(0, id)
	r.ids.Add(offheap.Hash(hash), id)
}
