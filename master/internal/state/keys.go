package state

import (
	"bytes"

	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/table"
	"github.com/mooncake/mooncake/master/internal/index"
)

// appendScoped appends key as the index has it: behind its tenant, whose length
// comes first so that no two tenants can spell the same key.
func appendScoped(b []byte, tenant string, key []byte) []byte {
	return append(codec.AppendBytes(b, tenant), key...)
}

// scoped returns a scoped key, valid until the next call.
func (s *State) scoped(tenant string, key []byte) []byte {
	s.key = appendScoped(s.key[:0], tenant, key)
	return s.key
}

func (s *State) find(key []byte) index.ID { return s.objects.Find(key, s.objects.Hash(key)) }

// finder goes through the keys of one call. The index must not change meanwhile.
type finder struct {
	objects *index.Index[slot]
	scoped  []byte
	bounds  []int // of each key in scoped
	hashes  []uint64
	at      int
}

// findEach returns a finder that is valid until the next call, as are the keys that it gives.
func (s *State) findEach(tenant string, keys *pb.Keys) *finder {
	f := &s.finder
	scoped, bounds, hashes := f.scoped[:0], f.bounds[:0], f.hashes[:0]
	bounds = append(bounds, 0)
	for _, key := range keys.All() {
		scoped = appendScoped(scoped, tenant, key)
		bounds = append(bounds, len(scoped))
	}
	for i := range keys.Len() {
		hashes = append(hashes, s.objects.Hash(scoped[bounds[i]:bounds[i+1]]))
	}
	*f = finder{s.objects, scoped, bounds, hashes, 0}
	return f
}

func (f *finder) key(i int) []byte { return f.scoped[f.bounds[i]:f.bounds[i+1]] }

// next returns the next key's entry or None, and the scoped key.
func (f *finder) next() (id index.ID, key []byte, hash uint64) {
	id, key, hash = f.objects.Anticipate(f.hashes, f.at), f.key(f.at), f.hashes[f.at]
	f.at++
	if id != index.None && !bytes.Equal(f.objects.Key(id), key) {
		id = f.objects.Find(key, hash)
	}
	return id, key, hash
}

// hashSet knows keys by their hashes alone, the low half as the table's hash and the high half as its id.
type hashSet struct {
	halves *table.Table
	count  int
}

// expect precedes add and has.
func (s *hashSet) expect(n int) {
	if s.halves == nil {
		s.halves = table.New(n)
	}
}

func (s *hashSet) add(hash uint64) {
	s.halves.Add(uint32(hash), uint32(hash>>32)|1)
	s.count++
}

func (s *hashSet) has(hash uint64) bool {
	for search := s.halves.Search(uint32(hash)); ; {
		if high := search.Next(); high == 0 || high == uint32(hash>>32)|1 {
			return high != 0
		}
	}
}
