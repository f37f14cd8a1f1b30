package state

import (
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/pb"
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

// scopedKeys is the keys of one call.
type scopedKeys struct {
	data   []byte
	bounds []int
	hashes []uint64
}

func (k *scopedKeys) at(i int) (key []byte, hash uint64) {
	return k.data[k.bounds[i]:k.bounds[i+1]], k.hashes[i]
}

// scopeAll returns a call's keys, valid until the next call, and readies the index for them.
func (s *State) scopeAll(tenant string, keys *pb.Keys) *scopedKeys {
	k := &s.batch
	data, bounds, hashes := k.data[:0], append(k.bounds[:0], 0), k.hashes[:0]
	for _, key := range keys.All() {
		data = appendScoped(data, tenant, key)
		bounds = append(bounds, len(data))
	}
	for i := range keys.Len() {
		hashes = append(hashes, s.objects.Hash(data[bounds[i]:bounds[i+1]]))
	}
	if *k = (scopedKeys{data, bounds, hashes}); len(hashes) > 1 {
		s.objects.Warm(hashes)
	}
	return k
}
