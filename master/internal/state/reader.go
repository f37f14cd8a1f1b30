package state

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// reader answers questions about the replicated state, with scratch space that spares
// allocations. What a method returns in that space is valid until its next call.
type reader struct {
	*replicated.View
	objects index.Reader[replicated.Slot]

	decoder, spareDecoder wire.ObjectDecoder
	key                   []byte
	finder                finder
	// These are lent to plans.
	draft   replicated.Entry
	encoded []byte
	marked  []index.ID
	named   []*replicated.Reservation
}

func newReader(view *replicated.View) reader { return reader{View: view, objects: view.Objects()} }

func (r *reader) liveSession(ref *wire.Session) (*session, error) {
	if c := r.Session(ref.GetId()); c != nil && c.EndedIn() == 0 && ref.GetCluster() == r.Counters().Cluster {
		return c, nil
	}
	return nil, ErrNoSession
}

// Tenant returns the key space of a live session.
func (r *reader) Tenant(ref *wire.Session) (string, error) {
	c, err := r.liveSession(ref)
	if err != nil {
		return "", err
	}
	return c.Identity().Tenant, nil
}

func (r *reader) object(id index.ID) wire.Object { return r.Object(id, &r.decoder) }

// standing returns an object without the copies that were lost with their segment or disk. The object is not
// present if no copy is left, or only one on a disk whose holder is away. The result is valid until the next
// call of standing or object.
func (r *reader) standing(id index.ID) (o wire.Object, present bool) {
	if id == index.None {
		return o, false
	}
	o = r.object(id)
	if r.Segment(r.objects.Extra(id).SoleSegment()) != nil {
		return o, true
	}
	o.Replicas = slices.DeleteFunc(o.Replicas, r.Lost)
	if !o.Spilled() {
		return o, len(o.Replicas) > 0
	}
	d := r.Disk(o.OnDisk.Disk)
	if d == nil {
		o.OnDisk = wire.OnDisk{}
	}
	return o, len(o.Replicas) > 0 || d != nil && d.Holder() != nil
}

// staying lists the segments of the replicas that are not about to go, and counts those replicas.
func (r *reader) staying(o *wire.Object) (segments []*segment, replicas int) {
	for _, replica := range o.Replicas {
		if !r.leaving(replica) {
			replicas++
			for _, e := range replica.Extents {
				segments = append(segments, r.Segment(e.Segment))
			}
		}
	}
	return segments, replicas
}

// leaving reports whether a replica is lost, or will be when a drain ends.
func (r *reader) leaving(replica wire.Replica) bool {
	return slices.ContainsFunc(replica.Extents, func(e wire.Extent) bool {
		seg := r.Segment(e.Segment)
		return seg == nil || seg.Draining()
	})
}

// on returns a function that reports whether a replica, which is not forgotten, has bytes on a segment of that
// name.
func (r *reader) on(name string) func(wire.Replica) bool {
	return func(replica wire.Replica) bool {
		return slices.ContainsFunc(replica.Extents, func(e wire.Extent) bool { return cmp.Or(r.Segment(e.Segment), r.Away(e.Segment)).Address == name })
	}
}

// appendScoped appends key as the index has it: behind its tenant, whose length
// comes first so that no two tenants can spell the same key.
func appendScoped(b []byte, tenant string, key []byte) []byte {
	return append(wire.AppendBytes(b, tenant), key...)
}

// scoped returns a scoped key, valid until the next call.
func (r *reader) scoped(tenant string, key []byte) []byte {
	r.key = appendScoped(r.key[:0], tenant, key)
	return r.key
}

func (r *reader) find(key []byte) index.ID { return r.objects.Find(key, r.objects.Hash(key)) }

// finder goes through the keys of one call. The index must not change meanwhile.
type finder struct {
	objects index.Reader[replicated.Slot]
	scoped  []byte
	bounds  []int // of each key in scoped
	hashes  []uint64
	at      int
	ahead   index.Lookahead
}

// findEach returns a finder that is valid until the next call, as are the keys that it gives.
func (r *reader) findEach(tenant string, keys *wire.Keys) *finder {
	f := &r.finder
	scoped, bounds, hashes := f.scoped[:0], f.bounds[:0], f.hashes[:0]
	bounds = append(bounds, 0)
	for _, key := range keys.All() {
		scoped = appendScoped(scoped, tenant, key)
		bounds = append(bounds, len(scoped))
	}
	for i := range keys.Len() {
		hashes = append(hashes, r.objects.Hash(scoped[bounds[i]:bounds[i+1]]))
	}
	*f = finder{objects: r.objects, scoped: scoped, bounds: bounds, hashes: hashes}
	return f
}

func (f *finder) key(i int) []byte { return f.scoped[f.bounds[i]:f.bounds[i+1]] }

// next returns the next key's entry or None, and the scoped key.
func (f *finder) next() (id index.ID, key []byte, hash uint64) {
	id, key, hash = f.objects.Anticipate(&f.ahead, f.hashes, f.at), f.key(f.at), f.hashes[f.at]
	f.at++
	if id != index.None && !bytes.Equal(f.objects.Key(id), key) {
		id = f.objects.Find(key, hash)
	}
	return id, key, hash
}
