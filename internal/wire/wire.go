// Package wire has the formats that pass between processes or go to the master's log:
// the protobuf messages that `make proto` generates and their limits, the framing of
// lanes, and the hand-written encoding of objects.
package wire

import (
	"iter"
	"slices"
	"sync"
)

// Limits of one request. Clients split larger batches.
const (
	MaxKeyLength = 4096
	MaxKeys      = 4096
	MaxReplicas  = 16
	// MaxNameLength bounds tenants, addresses and host names.
	MaxNameLength = 512
	// MaxLanes is how many calls one client has in flight.
	MaxLanes = 8
	// MaxCopies bounds the copies that a holder makes at a time.
	MaxCopies = 512
	// MaxMembers bounds a group of masters.
	MaxMembers = 16
	// TaskIDLength is the size of a task's id.
	TaskIDLength = 16
)

// Limits of a cluster, and of a caller's value.
const (
	MaxSessions = 1 << 15
	// MaxSegments bounds the segments, and again the disks.
	MaxSegments = 1 << 14
	// MaxQuotas bounds the tenants that have a quota.
	MaxQuotas = 1024
	// MaxSlices bounds the pieces of memory that one value is put from or read into.
	MaxSlices = 1 << 20
	// MaxControlReply is above the size of the largest topology.
	MaxControlReply = 64 << 20
)

var spareKeys = sync.Pool{New: func() any { return &Keys{} }}

// NewKeys packs n keys, of which key gives each.
func NewKeys(n int, key func(i int) string) *Keys {
	keys := spareKeys.Get().(*Keys)
	data, lengths := keys.Data[:0], slices.Grow(keys.Lengths[:0], n)[:n]
	for i := range n {
		next := key(i)
		if i == 0 {
			data = slices.Grow(data, n*len(next))
		}
		data, lengths[i] = append(data, next...), uint32(len(next))
	}
	keys.Data, keys.Lengths = data, lengths
	return keys
}

// Recycle lets NewKeys reuse k, which nothing may use afterwards.
func (k *Keys) Recycle() { spareKeys.Put(k) }

// Append adds a key.
func (k *Keys) Append(key []byte) {
	k.Data, k.Lengths = append(k.Data, key...), append(k.Lengths, uint32(len(key)))
}

// Len is the number of keys; k may be nil.
func (k *Keys) Len() int { return len(k.GetLengths()) }

// All yields each key of a list that has passed its request's Check.
func (k *Keys) All() iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		rest := k.GetData()
		for i, n := range k.GetLengths() {
			if !yield(i, rest[:n:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// Addresses lists those of the members that have one.
func Addresses(members []*Member) (addresses []string) {
	for _, m := range members {
		if m.Address != "" {
			addresses = append(addresses, m.Address)
		}
	}
	return addresses
}
