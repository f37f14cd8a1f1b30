package client

import (
	"slices"
	"strings"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// stashIdle is how long unused reservations are kept.
	stashIdle = 500 * time.Millisecond
	// crowdedIdle takes the place of stashIdle while the master refuses to add to the stash.
	crowdedIdle = 10 * time.Millisecond
	maxShapes   = 64
	// stashShare mirrors the master's cap on all stashes together, 0.5% of the
	// pool. A batch above it could never be served from a stash alone.
	stashShare = 200
)

// stash holds a session's reservations that no put is using. Some are kept for the next puts, which then need
// one round trip instead of two; the others wait to be given back. No write can reach any of them.
type stash struct {
	mu       sys.Mutex
	shelves  map[shape]*shelf
	releases []uint64
}

// shape is what a put asks of its space. Reservations of the same shape are interchangeable.
type shape struct {
	size      uint64
	replicas  int
	preferred string
}

// shelf has the stashed reservations of one shape. Each grant is the replicas for one value.
type shelf struct {
	grants [][]wire.Replica
	usedAt time.Time
	// repeated is set once a second batch has this shape. Space for a size that
	// never comes again would evict values for nothing.
	repeated bool
}

func shapeOf(options *PutOptions) shape {
	return shape{replicas: options.Replicas, preferred: strings.Clone(strings.Join(options.PreferredSegments, ","))}
}

// take gives each write a stashed reservation, if there is one.
func (st *stash) take(t *topology, options *PutOptions, writes []write, now time.Time) {
	key := shapeOf(options)
	st.mu.Lock()
	defer st.mu.Unlock()
	var from *shelf
	for i := range writes {
		if key.size != writes[i].size {
			key.size = writes[i].size
			from = st.use(key, now)
		}
		for from != nil && len(from.grants) > 0 && writes[i].replicas == nil {
			replicas := from.grants[0]
			from.grants = from.grants[1:]
			if slices.ContainsFunc(replicas, func(r wire.Replica) bool { return !t.fast(r) }) {
				st.queue(replicas)
			} else {
				writes[i].replicas = replicas
			}
		}
	}
}

// use returns the shelf of a shape, or nil if there are too many shapes.
func (st *stash) use(key shape, now time.Time) *shelf {
	found := st.shelves[key]
	switch {
	case found != nil:
		found.repeated = found.repeated || !found.usedAt.Equal(now)
		if now.After(found.usedAt) { // Puts read the clock before they take the lock.
			found.usedAt = now
		}
	case len(st.shelves) < maxShapes:
		if st.shelves == nil {
			st.shelves = map[shape]*shelf{}
		}
		found = &shelf{usedAt: now}
		st.shelves[key] = found
	}
	return found
}

// worthRefilling reports whether a batch of these shapes is likely to come again, and is small enough for the
// stash.
func (st *stash) worthRefilling(t *topology, options *PutOptions, writes []*write) bool {
	key, total := shapeOf(options), uint64(0)
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, p := range writes {
		if key.size != p.size {
			key.size = p.size
			if found := st.shelves[key]; found == nil || !found.repeated {
				return false
			}
		}
		total += p.size * uint64(max(1, options.Replicas))
	}
	return total <= t.capacity/stashShare
}

// refill stashes the grants. It reports whether the master refused any, which are nil.
func (st *stash) refill(options *PutOptions, granted [][]wire.Replica) (refused bool) {
	key := shapeOf(options)
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, replicas := range granted {
		if replicas == nil {
			refused = true
			continue
		}
		key.size = replicas[0].Size()
		if to := st.shelves[key]; to != nil {
			to.grants = append(to.grants, replicas)
		} else {
			st.queue(replicas)
		}
	}
	return refused
}

// expire gives up the shelves last used before the given time, and reports
// whether any reservation waits to be released.
func (st *stash) expire(before time.Time) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	for key, old := range st.shelves {
		if old.usedAt.Before(before) {
			for _, replicas := range old.grants {
				st.queue(replicas)
			}
			delete(st.shelves, key)
		}
	}
	return len(st.releases) > 0
}

func (st *stash) queue(replicas []wire.Replica) {
	for _, replica := range replicas {
		st.releases = append(st.releases, replica.ID)
	}
}

func (st *stash) releaseReplicas(replicas []wire.Replica) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.queue(replicas)
}

func (st *stash) release(reservations ...uint64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.releases = append(st.releases, reservations...)
}

// takeReleases takes as many of the reservations that wait to be released as fit a request.
func (st *stash) takeReleases() []uint64 {
	st.mu.Lock()
	defer st.mu.Unlock()
	n := min(len(st.releases), wire.MaxKeys*wire.MaxReplicas)
	taken := st.releases[:n:n]
	st.releases = st.releases[n:]
	return taken
}
