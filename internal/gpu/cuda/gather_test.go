package cuda

import (
	"slices"
	"testing"

	"github.com/mooncake/mooncake/internal/gpu/driver"
)

func TestTheKernelGetsOnlySmallAlignedCopiesOfPinnedMemory(t *testing.T) {
	const device, host, gone = 1 << 40, 1 << 30, 1 << 29
	var pinned pinnedSet
	pinned.add(span{host, host + 1<<20})
	pinned.add(span{gone, gone + 1<<20})
	pinned.remove(gone)
	wanted := []item{{device, host, 16}, {host + 1<<20 - 32, device, 32}}
	refused := []item{{device, gone, 16}, {device, host - 16, 32}, {device, host + 1<<20 - 16, 32}, {device + 8, host, 16},
		{device, host, 17}, {device, host, maxGathered + 16}, {host, device, maxGatheredToHost + 16}}
	beyondRoom := item{device, host, 64}
	var copies, rest driver.Copies
	for _, c := range slices.Concat(refused, wanted, []item{beyondRoom}) {
		copies = driver.Copies{To: append(copies.To, c.to), From: append(copies.From, c.from), Length: append(copies.Length, c.length)}
	}
	items := make([]item, len(wanted))
	split(copies, pinned.load(), items, &rest)
	var left []item
	for i := range rest.To {
		left = append(left, item{rest.To[i], rest.From[i], rest.Length[i]})
	}
	if !slices.Equal(items, wanted) || !slices.Equal(left, append(refused, beyondRoom)) {
		t.Fatalf("the kernel got %x, and the driver %x", items, left)
	}
}
