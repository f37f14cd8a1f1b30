package rdma

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/transport"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// addressSpace returns memory that has addresses and no pages.
func addressSpace(t testing.TB, size int) []byte {
	space, err := unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(space) })
	return space
}

// keyed gives region i the key i on device 1. Local regions start at their addresses.
func keyed(rs regions, local bool) regions {
	for i := range rs {
		rs[i].Keys = []uint32{1 << 31, uint32(i)}
		if local {
			rs[i].Start = rs[i].Address
		}
	}
	return rs
}

func planAll(p planner, chainLength int) (chains [][]verbs.Work) {
	for p.localDevice, p.remoteDevice = 1, 1; p.more(); {
		chains = append(chains, p.next(make([]verbs.Work, 0, chainLength)))
	}
	return chains
}

// run is bytes that are contiguous on both sides.
type run struct{ local, remote, length uint64 }

func extend(runs []run, next run) []run {
	if n := len(runs) - 1; n >= 0 && runs[n].local+runs[n].length == next.local && runs[n].remote+runs[n].length == next.remote {
		runs[n].length += next.length
		return runs
	}
	if next.length == 0 {
		return runs
	}
	return append(runs, next)
}

func within(r region, address uint64, length uint32) bool {
	return address >= r.Address && address+uint64(length) <= r.Address+r.Length
}

func TestPiecesCoverTheRequestAndStayWithinRegions(t *testing.T) {
	const size = 3 * mib
	space, page := addressSpace(t, 2*size), uint64(os.Getpagesize())
	testutil.Property(t, func(t *rapid.T) {
		limit := rapid.Uint64Range(page, size)
		buffer := space[rapid.IntRange(0, size).Draw(t, "base"):][:size]
		p := planner{local: keyed(split(addressOf(buffer), size, limit.Draw(t, "local limit")), true),
			maxMessage: rapid.Uint64Range(kib, 8*mib).Draw(t, "message"), remote: map[transport.RegionID]regions{}}
		for id := range transport.RegionID(2) {
			p.remote[id] = keyed(split(uint64(id)<<40+rapid.Uint64Range(0, gib).Draw(t, "remote base"), size, limit.Draw(t, "remote limit")), false)
		}
		var ranges []transport.Range
		var want, got []run
		from, offset := 0, 0
		for range rapid.IntRange(1, 40).Draw(t, "ranges") {
			if rapid.Bool().Draw(t, "jump") {
				from, offset = rapid.IntRange(0, size).Draw(t, "from"), rapid.IntRange(0, size).Draw(t, "offset")
			}
			n, id := rapid.IntRange(0, size-max(from, offset)).Draw(t, "length"), transport.RegionID(rapid.IntRange(0, 1).Draw(t, "id"))
			ranges = append(ranges, transport.Range{Region: id, Offset: uint64(offset), Local: buffer[from : from+n]})
			want = extend(want, run{addressOf(buffer) + uint64(from), p.remote[id][0].Address + uint64(offset), uint64(n)})
			from, offset = from+n, offset+n
		}
		p.span = transport.SpanOf(ranges)
		for _, chain := range planAll(p, rapid.IntRange(1, verbs.MaxChain).Draw(t, "chain")) {
			bytes := uint32(0)
			for _, w := range chain {
				if w.Length == 0 || uint64(w.Length) > p.maxMessage || !within(p.local[w.LocalKey], w.Local, w.Length) ||
					!within(p.remote[transport.RegionID(w.Remote>>40)][w.RemoteKey], w.Remote, w.Length) {
					t.Fatalf("%+v is empty, too long, or leaves a region", w)
				}
				got, bytes = extend(got, run{w.Local, w.Remote, uint64(w.Length)}), bytes+w.Length
			}
			if bytes == 0 || bytes > chainBytes {
				t.Fatalf("a chain has %d bytes", bytes)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("the pieces move %v, want %v", got, want)
		}
	})
}

func TestSplitCoversTheMemoryWithinTheLimit(t *testing.T) {
	page := uint64(os.Getpagesize())
	testutil.Property(t, func(t *rapid.T) {
		address, limit := rapid.Uint64Range(1, 1<<47).Draw(t, "address"), rapid.Uint64Range(page, 4*gib).Draw(t, "limit")
		length := rapid.Uint64Range(1, 100*limit).Draw(t, "length")
		rs := split(address, length, limit)
		if err := rs.check(nil); err != nil || rs.size() != length || !rs.cover(0, length) || rs.cover(1, length) {
			t.Fatalf("%v do not cover %d bytes: %v", rs, length, err)
		}
		for _, r := range rs {
			if pages := (r.Address+r.Length+page-1)/page - r.Address/page; pages*page > limit || r.Address != address+r.Start {
				t.Fatalf("%+v is misplaced, or touches more pages than %d bytes", r, limit)
			}
		}
	})
}

func TestThreeGiBOnADeviceThatAllowsTwo(t *testing.T) {
	const base = 0x7f00_0000_0000
	buffer := addressSpace(t, 3*gib)
	local, remote := keyed(split(addressOf(buffer), 3*gib, 2*gib), true), keyed(split(base, 3*gib, 2*gib), false)
	if len(remote) != 2 || remote[0].Length != 2*gib || remote[1].Length != gib {
		t.Fatalf("peers are told of %+v", remote)
	}
	for offset, key := range map[uint64]uint32{0: 0, 19 * gib / 10: 0, 2*gib + mib: 1, 5 * gib / 2: 1} {
		span := transport.SpanOf([]transport.Range{{Offset: offset, Local: buffer[offset:][:64*kib]}})
		got := planAll(planner{span: span, local: local, remote: map[transport.RegionID]regions{0: remote}, maxMessage: gib}, 8)
		want := verbs.Work{Local: addressOf(buffer) + offset, Remote: base + offset, Length: 64 * kib, LocalKey: key, RemoteKey: key}
		if len(got) != 1 || !slices.Equal(got[0], []verbs.Work{want}) {
			t.Errorf("at %d: got %+v, want %+v", offset, got, want)
		}
	}
}

// scattered returns a plan of n slices, none next to another, over 12 GiB in six regions.
func scattered(t testing.TB, n int) (planner, []transport.Range) {
	const size, slice = 12 * gib, 32 * kib
	buffer, ranges := addressSpace(t, size), make([]transport.Range, n)
	for i := range ranges {
		ranges[i] = transport.Range{Offset: uint64(i * 7919 * slice % size), Local: buffer[i*104729*slice%size:][:slice]}
	}
	return planner{local: keyed(split(addressOf(buffer), size, 2*gib), true), maxMessage: gib,
		remote: map[transport.RegionID]regions{0: keyed(split(1<<40, size, 2*gib), false)}}, ranges
}

func planOnce(p planner, ranges []transport.Range, chain []verbs.Work) {
	for p.span = transport.SpanOf(ranges); p.more(); {
		p.next(chain)
	}
}

func TestPlanningAllocatesNothing(t *testing.T) {
	p, ranges := scattered(t, 1000)
	chain := make([]verbs.Work, 0, verbs.MaxChain)
	if n := testing.AllocsPerRun(3, func() { planOnce(p, ranges, chain) }); n != 0 {
		t.Fatalf("%v allocations", n)
	}
}

func BenchmarkPlan(b *testing.B) {
	for _, n := range []int{128, 32768} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			p, ranges := scattered(b, n)
			chain := make([]verbs.Work, 0, verbs.MaxChain)
			b.ReportAllocs()
			for b.Loop() {
				planOnce(p, ranges, chain)
			}
			b.ReportMetric(float64(b.N*n)/b.Elapsed().Seconds()/1e6, "Mslices/s")
		})
	}
}
