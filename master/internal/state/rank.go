package state

import (
	"math/bits"
	"slices"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// ranking is the order in which objects are to be evicted. Every member keeps one.
//
// The eviction policy judges a key by its place in a call, so it is told of whole calls:
// the stores of one change, or the keys of one lookup. Calls are held back until
// their answers have been sent.
type ranking struct {
	view     *replicated.View
	objects  index.Reader[replicated.Slot]
	disabled bool            // under NoEviction, no object is ranked
	behind   eviction.Policy // has not been told of the last calls; use it through policy

	// stored has the keys of the last change. open is set while that is being applied, so that its further
	// keys join the same call.
	stored []eviction.Key
	open   bool
	// storedIn is the conversation that those keys belong to, or 0. The log does not say, so the leader's plan
	// leaves it in conversations, under the hash of the first key that a change stores.
	storedIn      uint32
	conversations map[uint64]uint32
	// waiting has the lookups since then. Lookups take noting to add to it, and telling to use the policy,
	// stored or taken. Every other caller has the state to itself, and takes neither.
	noting, telling sys.Mutex
	waiting, taken  uses

	// Under quotas each tenant has a siding of its own in sidings, which is otherwise nil.
	siding
	sidings map[*tenant]*siding
	// heldBack has the candidates whose segments are away. To evict them would make no room.
	heldBack map[wire.SegmentID][]coldItem
}

// maxWaitingUses bounds the keys that wait for the policy, and so the time that it takes to catch up.
const maxWaitingUses = 4 * wire.MaxKeys

// uses is the keys of several lookups, one after another.
type uses struct {
	keys  []eviction.Key
	calls []use
}

type use struct {
	keys   int
	access eviction.Access
}

// newRanking ranks the existing objects in the order of their puts. Only a leader ever knew how they were used
// after that.
func newRanking(view *replicated.View, config Config) *ranking {
	name := config.EvictionPolicy
	r := &ranking{view: view, objects: view.Objects(), disabled: name == NoEviction, heldBack: map[wire.SegmentID][]coldItem{},
		conversations: map[uint64]uint32{}}
	if r.siding = r.newSiding(); config.Quotas.On() {
		r.sidings = map[*tenant]*siding{}
	}
	if r.disabled {
		name = eviction.LRU // It stays empty, so any would do.
	}
	var err error
	if r.behind, err = eviction.New(name); err != nil {
		panic(err) // The master checks its settings first.
	}
	// Each age has the high bits of an object's version above its id, so sorting them gives the order of the
	// puts.
	ages, shift := make([]uint64, 0, r.objects.Len()), max(0, bits.Len64(view.Counters().NextID)-32)
	var decoder wire.ObjectDecoder
	for id := range r.objects.All() {
		if o := view.Object(id, &decoder); r.rankable(&o) {
			r.objects.Extra(id).Ranked, ages = true, append(ages, o.Version>>shift<<32|uint64(id))
		}
	}
	slices.Sort(ages)
	// The learned policy expects less of the last keys of a short call. These calls are made up, so they are
	// long enough to escape that, or have only one key.
	var call [64]eviction.Key
	for n := 0; len(ages) > 0; ages = ages[n:] {
		if n = len(call); n > len(ages) || name == eviction.LRU {
			n = 1
		}
		for i, age := range ages[:n] {
			call[n-1-i] = r.keyOf(index.ID(age)) // A policy queues a call from its end.
		}
		r.behind.Add(call[:n])
	}
	return r
}

// policy returns the eviction policy, after telling it of the last calls.
func (r *ranking) policy() eviction.Policy {
	if len(r.stored)+len(r.waiting.calls) > 0 {
		r.flush()
	}
	return r.behind
}

// flush tells the policy of the last calls.
func (r *ranking) flush() { r.tell(&r.waiting) }

// tryFlush is flush for use beside lookups. It reports false if another is at it.
func (r *ranking) tryFlush() bool {
	if !r.telling.TryLock() {
		return false
	}
	defer r.telling.Unlock()
	r.noting.Lock()
	r.waiting, r.taken = r.taken, r.waiting
	r.noting.Unlock()
	r.tell(&r.taken)
	return true
}

func (r *ranking) tell(lookups *uses) {
	switch learner, learns := r.behind.(eviction.Learner); {
	case len(r.stored) == 0:
	case learns:
		learner.AddTo(r.storedIn, r.stored)
	default:
		r.behind.Add(r.stored)
	}
	keys := lookups.keys
	for _, call := range lookups.calls {
		r.behind.Use(keys[:call.keys], call.access)
		keys = keys[call.keys:]
	}
	r.stored, r.open, *lookups = r.stored[:0], false, uses{lookups.keys[:0], lookups.calls[:0]}
}

func (r *ranking) endCall() { r.open = false }

func (r *ranking) keyOf(id index.ID) eviction.Key {
	return eviction.Key{ID: id, Hash: r.objects.Hash(r.objects.Key(id))}
}

// noteLookup holds a lookup's keys back for the policy, unless that kind of lookup does not count as a use.
//
// The policy takes one call at a time. If lookups come faster than that, it misses some, rather than slow them
// all to its pace. Their values still have their leases.
func (r *ranking) noteLookup(keys []eviction.Key, purpose wire.Lookup_Purpose) {
	if len(keys) == 0 || purpose == wire.Lookup_PURPOSE_VERIFY || purpose == wire.Lookup_PURPOSE_PEEK {
		return
	}
	call := use{len(keys), eviction.Check}
	if purpose == wire.Lookup_PURPOSE_READ {
		call.access = eviction.Read
	}
	if !r.hold(call, keys) && r.tryFlush() {
		r.hold(call, keys)
	}
}

func (r *ranking) hold(call use, keys []eviction.Key) (held bool) {
	r.noting.Lock()
	defer r.noting.Unlock()
	if held = len(r.waiting.keys) < maxWaitingUses; held {
		r.waiting = uses{append(r.waiting.keys, keys...), append(r.waiting.calls, call)}
	}
	return held
}

// follow tells the policy of an eviction that another member chose. The leader's own policy knows of its
// victims, which are marked as Changing.
func (r *ranking) follow(id index.ID) {
	if slot := r.objects.Extra(id); slot.Ranked && !slot.Changing {
		r.policy().Follow(id)
	}
}

// rankable reports whether an object may ever be chosen for eviction.
func (r *ranking) rankable(o *wire.Object) bool {
	return !o.HardPin && len(o.Replicas) > 0 && !r.disabled
}

// update adds an object to the ranking when it becomes evictable, and removes it when it no longer is.
func (r *ranking) update(id index.ID, hash uint64, o *wire.Object) {
	slot, ranked := r.objects.Extra(id), r.rankable(o)
	switch {
	case ranked == slot.Ranked:
		return
	case !ranked:
		r.remove(id)
	case r.open:
		r.stored = append(r.stored, eviction.Key{ID: id, Hash: hash})
	default:
		r.flush()
		r.stored, r.storedIn, r.open = append(r.stored, eviction.Key{ID: id, Hash: hash}), r.conversations[hash], true
	}
	slot.Ranked, slot.DiskReads = ranked, 0
}

func (r *ranking) remove(id index.ID) {
	if r.objects.Extra(id).Ranked {
		r.unpark(id)
		r.policy().Remove(r.keyOf(id))
	}
}
