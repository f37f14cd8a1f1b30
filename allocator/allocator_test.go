package allocator

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/mooncake/mooncake/internal/testutil"
)

func freeBlocks(a *Allocator) (free []Range) {
	for _, b := range a.blocks.all[1:] {
		if b.Length > 0 {
			free = append(free, b.Range)
		}
	}
	slices.SortFunc(free, func(x, y Range) int { return cmp.Compare(x.Offset, y.Offset) })
	return free
}

func TestOneSizeFillsTheSegmentAgainAndAgain(t *testing.T) {
	const segment = 16 << 20
	for _, size := range []uint64{100, 4096, 4097, 33_000, 65_536, 150_001} {
		a := New(segment)
		var held []Range
		for r, ok := a.Allocate(size); ok; r, ok = a.Allocate(size) {
			held = append(held, r)
		}
		if uint64(len(held)) != segment/size || uint64(len(held))*size < segment*99/100 {
			t.Fatalf("%d objects of %d bytes fit, want %d", len(held), size, segment/size)
		}
		for i := 0; i < len(held); i += 2 {
			a.Free(held[i])
		}
		for i := 0; i < len(held); i += 2 {
			if _, ok := a.Allocate(size); !ok {
				t.Fatalf("a hole of exactly %d bytes stays unused", size)
			}
		}
	}
}

func TestOddSizesDoNotMisalignTheRest(t *testing.T) {
	a := New(1 << 20)
	a.Allocate(28)
	if r, _ := a.Allocate(4096); r.Offset%alignment != 0 {
		t.Fatalf("a page went to offset %d", r.Offset)
	}
}

func TestClaimRefusesWhatIsNotFree(t *testing.T) {
	a := New(1000)
	if err := a.Claim(Range{400, 100}); err != nil {
		t.Fatal(err)
	}
	for _, r := range []Range{{399, 2}, {450, 1}, {0, 1000}, {990, 11}, {0, 0}, {1<<64 - 1, 2}} {
		if a.Claim(r) == nil {
			t.Errorf("claimed %v", r)
		}
	}
	if _, err := Rebuild(1000, []Range{{0, 10}, {9, 10}}); err == nil {
		t.Error("rebuilt from ranges that overlap")
	}
}

// A leader allocates, a follower claims, and both must match a rebuild from what is held.
func TestLeaderFollowerAndRebuildAgree(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		const size = 1 << 16
		leader, follower := New(size), New(size)
		var held []Range
		length := rapid.OneOf(rapid.Uint64Range(1, 40), rapid.Uint64Range(1, size/4), rapid.Just[uint64](1024))
		t.Repeat(map[string]func(*rapid.T){
			"allocate": func(t *rapid.T) {
				n, largest := length.Draw(t, "n"), leader.Largest()
				r, ok := leader.Allocate(n)
				if !ok {
					if n <= largest {
						t.Fatalf("no room for %d, yet the largest block has %d", n, largest)
					}
					return
				}
				if follower.blocks.starting(r.Offset) == none && follower.blocks.ending(r.End()) == none {
					t.Fatalf("the follower would have to search for %v", r)
				}
				if err := follower.Claim(r); err != nil || r.Length != n {
					t.Fatalf("%v for %d bytes: %v", r, n, err)
				}
				held = append(held, r)
			},
			"free": func(t *rapid.T) {
				if len(held) > 0 {
					i := rapid.IntRange(0, len(held)-1).Draw(t, "i")
					leader.Free(held[i])
					follower.Free(held[i])
					held = slices.Delete(held, i, i+1)
				}
			},
			"plan and rewind": func(t *rapid.T) {
				var j Journal
				for _, r := range held {
					if rapid.Bool().Draw(t, "free") {
						j.Free(leader, r)
					}
					j.Allocate(leader, length.Draw(t, "n"))
				}
				j.Rewind(0)
			},
			"": func(t *rapid.T) {
				rebuilt, err := Rebuild(size, slices.Clone(held))
				if err != nil {
					t.Fatal(err)
				}
				for _, a := range []*Allocator{leader, follower} {
					if !slices.Equal(freeBlocks(a), freeBlocks(rebuilt)) || a.Available() != rebuilt.Available() {
						t.Fatalf("free blocks are %v, want %v", freeBlocks(a), freeBlocks(rebuilt))
					}
				}
			},
		})
	})
}

func BenchmarkFreeAndAllocate(b *testing.B) {
	for _, bench := range []struct {
		name    string
		objects int
	}{{"1k", 1000}, {"1M", 1_000_000}} {
		b.Run(bench.name, func(b *testing.B) {
			a, held := New(uint64(bench.objects)<<13), make([]Range, bench.objects)
			for i := range held {
				held[i], _ = a.Allocate(4096)
			}
			for i := 0; b.Loop(); i = (i + 7919) % len(held) {
				a.Free(held[i])
				held[i], _ = a.Allocate(uint64(1024 + i%4096))
			}
		})
	}
}
