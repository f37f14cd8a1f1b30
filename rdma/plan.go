package rdma

import (
	"cmp"
	"os"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/transport"
)

// chainBytes bounds a chain, so that completions keep showing progress on a slow network.
const chainBytes = 1 << 20

// region is one registration, of the same bytes on every device. For exposed
// memory it is also, unchanged, what peers are told.
type region struct {
	// Start is the first byte's offset in exposed memory, or its address in a buffer.
	Start  uint64 `json:"start"`
	Length uint64 `json:"length"`
	// Address is how the NIC names the first byte.
	Address uint64 `json:"address"`
	// Keys has one for each device: remote keys for exposed memory, else local ones.
	Keys []uint32 `json:"keys"`
	// Node is the NUMA node of a segment's region, if it has only one.
	Node  *int    `json:"node,omitempty"`
	ports ranking // for a buffer of ours
}

func (r *region) holds(position uint64) bool { return r != nil && position-r.Start < r.Length }

// regions is sorted, and none overlap.
type regions []region

// at returns the region that holds a position, or nil.
func (rs regions) at(position uint64) *region {
	i := sort.Search(len(rs), func(i int) bool { return rs[i].Start+rs[i].Length > position })
	if i < len(rs) && rs[i].holds(position) {
		return &rs[i]
	}
	return nil
}

// cover reports whether every byte of a range is in some region.
func (rs regions) cover(position, length uint64) bool {
	for end := position + length; position < end; {
		r := rs.at(position)
		if r == nil {
			return false
		}
		position = r.Start + r.Length
	}
	return true
}

// split cuts memory into regions of at most limit bytes, a page or more. It cuts
// at page boundaries, since devices count the pages that a region touches.
func split(address, length, limit uint64) (rs regions) {
	page := uint64(os.Getpagesize())
	for offset := uint64(0); offset < length; {
		start := address + offset
		n := min(length-offset, start&^(page-1)+limit&^(page-1)-start)
		rs = append(rs, region{Start: offset, Length: n, Address: start})
		offset += n
	}
	return rs
}

// regionSet is regions that are read without a lock. They are replaced, never
// changed, and only under Fabric.mu.
type regionSet struct{ atomic.Pointer[regions] }

func (s *regionSet) add(more regions) {
	all := slices.Concat(*s.Load(), more)
	slices.SortFunc(all, func(a, b region) int { return cmp.Compare(a.Start, b.Start) })
	s.Store(&all)
}

func (s *regionSet) remove(gone regions) {
	s.Store(new(slices.DeleteFunc(slices.Clone(*s.Load()), func(r region) bool { return gone.at(r.Start) != nil })))
}

func addressOf(b []byte) uint64 { return uint64(gpu.Address(b)) }

// planner cuts a span, which both sides' regions cover, into work for one pair of ports.
type planner struct {
	span                      transport.Span
	local                     regions
	remote                    map[transport.RegionID]regions
	localDevice, remoteDevice int
	maxMessage                uint64

	rest     transport.Range // taken from the span and not yet planned
	near     *region         // the local region used last
	far      *region         // the remote one
	farOwner transport.RegionID
}

func (p *planner) more() bool { return len(p.rest.Local) > 0 || p.span.Len() > 0 }

// next fills the capacity of chain, or as much as makes chainBytes. Neighbours
// become one request.
func (p *planner) next(chain []verbs.Work) []verbs.Work {
	chain = chain[:0]
	for room := uint64(chainBytes); room > 0 && len(chain) < cap(chain) && p.more(); {
		if len(p.rest.Local) == 0 {
			p.rest = p.span.Next(chainBytes)
		}
		address, offset := addressOf(p.rest.Local), p.rest.Offset
		sameRegions := p.near.holds(address) && p.far.holds(offset) && p.farOwner == p.rest.Region
		if !sameRegions {
			p.near, p.far, p.farOwner = p.local.at(address), p.remote[p.rest.Region].at(offset), p.rest.Region
		}
		intoNear, intoFar := address-p.near.Start, offset-p.far.Start
		n := min(uint64(len(p.rest.Local)), room, p.maxMessage, p.near.Length-intoNear, p.far.Length-intoFar)
		work := verbs.Work{Local: p.near.Address + intoNear, Remote: p.far.Address + intoFar, Length: uint32(n),
			LocalKey: p.near.Keys[p.localDevice], RemoteKey: p.far.Keys[p.remoteDevice]}
		if last := len(chain) - 1; sameRegions && last >= 0 && p.continues(&chain[last], &work) {
			chain[last].Length += work.Length
		} else {
			chain = append(chain, work)
		}
		p.rest.Local, p.rest.Offset, room = p.rest.Local[n:], offset+n, room-n
	}
	return chain
}

func (p *planner) continues(first, second *verbs.Work) bool {
	length := uint64(first.Length)
	return first.Local+length == second.Local && first.Remote+length == second.Remote &&
		length+uint64(second.Length) <= p.maxMessage
}
