package cuda

import (
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/mooncake/mooncake/internal/gpu/driver"
)

// The driver takes about a microsecond for each copy, also in a batch, and the
// link moves 50 KiB in that time. So many small copies go to a kernel of ours.
const (
	maxGathered = 64 << 10
	// The kernel takes multiprocessors from the model, and nobody waits for a put. So copies to the host go
	// to it only if the driver would be very slow with them.
	maxGatheredToHost = 8 << 10
	// minGathered is how many copies are worth a launch.
	minGathered = 8
	// gatherUnit is what the kernel moves at a time, and so the alignment that it needs.
	gatherUnit = 16
)

// item is one copy, as the kernel reads it.
type item struct{ to, from, length uintptr }

type span struct{ start, end uintptr }

// spans is disjoint and sorted.
type spans []span

func (ss spans) after(address uintptr) int {
	return sort.Search(len(ss), func(i int) bool { return ss[i].end > address })
}

func (ss spans) hold(address, length uintptr) bool {
	i := ss.after(address)
	return i < len(ss) && ss[i].start <= address && length <= ss[i].end-address
}

// pinnedSet is the host memory that a kernel can reach.
//
// Invariant: it never has memory that is not pinned. A kernel that touched such
// memory would take the caller's whole CUDA context down. See
// TestTheKernelGetsOnlySmallAlignedCopiesOfPinnedMemory.
type pinnedSet struct {
	changing sync.Mutex
	spans    atomic.Pointer[spans] // replaced, never changed
}

func (p *pinnedSet) load() spans {
	if loaded := p.spans.Load(); loaded != nil {
		return *loaded
	}
	return nil
}

func (p *pinnedSet) add(s span) {
	p.changing.Lock()
	defer p.changing.Unlock()
	known := p.load()
	p.spans.Store(new(slices.Insert(slices.Clone(known), known.after(s.start), s)))
}

func (p *pinnedSet) remove(start uintptr) {
	p.changing.Lock()
	defer p.changing.Unlock()
	p.spans.Store(new(slices.DeleteFunc(slices.Clone(p.load()), func(s span) bool { return s.start == start })))
}

// split lists in items the copies that the kernel should make, as far as it has
// room, and returns how many. It leaves the others in rest.
func split(copies driver.Copies, pinned spans, items []item, rest *driver.Copies) (n int) {
	*rest = driver.Copies{To: rest.To[:0], From: rest.From[:0], Length: rest.Length[:0]}
	for i, length := range copies.Length {
		to, from := copies.To[i], copies.From[i]
		if n < len(items) && (to|from|length)%gatherUnit == 0 &&
			(length <= maxGathered && pinned.hold(from, length) || length <= maxGatheredToHost && pinned.hold(to, length)) {
			items[n] = item{to, from, length}
			n++
		} else {
			rest.To, rest.From, rest.Length = append(rest.To, to), append(rest.From, from), append(rest.Length, length)
		}
	}
	return n
}
