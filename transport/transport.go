// Package transport is the seam between the engine and the paths that move
// bytes: a batch of ranges, named by region and offset, goes to or from a peer.
//
// It knows nothing of keys or of the master. It is a building block: apart from
// the types and errors that package engine's API names, it may change between
// releases.
package transport

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// RegionID names memory that an engine exposes. It is random and never reused,
// so a location from an earlier mount reaches nothing.
type RegionID uint64

// NewID returns a random id other than zero, for a region, a link or an engine.
func NewID() uint64 {
	for {
		if id := rand.Uint64(); id != 0 {
			return id
		}
	}
}

// Range pairs the caller's memory with as many bytes of a peer's region. One
// that is empty moves nothing, and a path need not check where it points.
type Range struct {
	Region RegionID
	Offset uint64
	Local  []byte
}

// Op is the direction of a transfer.
type Op byte

// The numbers are part of the wire protocol.
const (
	Read  Op = 1 // from the region into Range.Local
	Write Op = 2 // from Range.Local into the region
)

// Mover is one path to one peer. It is safe for concurrent use.
type Mover interface {
	// Move transfers the whole batch or fails. A write succeeds only when every
	// byte is in place and no copy of it is still on its way. Once Move has
	// returned, for whatever reason, nothing touches the caller's memory.
	Move(ctx context.Context, op Op, ranges []Range) error
}

// Writer says who a link writes as. The zero value is "no session", which may
// read segments but not write to them.
type Writer struct{ Cluster, Session uint64 }

// Roster revokes every session of Cluster that is below Next and not in Live.
// Listing the living keeps it bounded, and covers connections not yet made.
type Roster struct {
	Cluster uint64
	Version uint64 // a roster replaces those of lower versions
	Next    uint64
	Live    []uint64 // sorted
}

// Revokes reports whether w has lost its right to write.
func (r Roster) Revokes(w Writer) bool {
	if w.Cluster != r.Cluster || w.Session >= r.Next {
		return false
	}
	_, live := slices.BinarySearch(r.Live, w.Session)
	return !live
}

// A holder's refusals are the same on every path.
var (
	ErrNoRegion = errors.New("the holder has no such region: it was unmounted or the holder restarted; look the location up again")
	ErrBounds   = errors.New("the range lies outside its region; check its offset and length")
	ErrRevoked  = errors.New("the holder takes no writes from this session, which is missing or has expired; open a new session")
	ErrFrame    = errors.New("a frame is past the limit of 4,096 ranges or 256 MiB; run the same release on both ends")
	// ErrNoMapping is the exception: only shared memory meets it, and the network serves the region.
	ErrNoMapping = errors.New("the holder lets no peer map this memory")
)

// CheckBounds returns an error unless length bytes at offset lie within size.
func CheckBounds(offset, length, size uint64) error {
	if offset > size || length > size-offset {
		return fmt.Errorf("%d bytes at offset %d of %d: %w", length, offset, size, ErrBounds)
	}
	return nil
}

// EachRegion calls do on each run of neighbouring ranges that name one region,
// and stops at the first error.
func EachRegion(ranges []Range, do func(RegionID, []Range) error) error {
	for len(ranges) > 0 {
		n := 1
		for n < len(ranges) && ranges[n].Region == ranges[0].Region {
			n++
		}
		if err := do(ranges[0].Region, ranges[:n]); err != nil {
			return err
		}
		ranges = ranges[n:]
	}
	return nil
}

// Partition splits a batch into the ranges that match and the others. It copies
// nothing if all are alike.
func Partition(ranges []Range, match func(*Range) bool) (matching, others []Range) {
	if len(ranges) == 0 {
		return nil, nil
	}
	first, n := match(&ranges[0]), 1
	for n < len(ranges) && match(&ranges[n]) == first {
		n++
	}
	alike, unlike := ranges[:n:n], []Range(nil)
	for i := n; i < len(ranges); i++ {
		if match(&ranges[i]) == first {
			alike = append(alike, ranges[i])
		} else {
			unlike = append(unlike, ranges[i])
		}
	}
	if first {
		return alike, unlike
	}
	return unlike, alike
}
