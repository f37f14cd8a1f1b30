package state

import (
	"fmt"
	"testing"

	"github.com/mooncake/mooncake/internal/pb"
)

func TestANewHolderInAFullPoolTakesABoundedShare(t *testing.T) {
	const size, perSegment = 64, 50
	r := newRig(t)
	m, puts := r.open(""), 0
	// put returns how many of n values went to the segment that was mounted last.
	put := func(n int) (onLast int) {
		for range n {
			puts++
			outcome, err := r.change(m, &pb.Change{Reserve: &pb.Reserve{Keys: keys("new"), Sizes: []uint64{size}}})
			r.must(err)
			replicas := grantsOf(outcome)[0]
			_, err = r.change(m, &pb.Change{Commit: commitOf(fmt.Sprint(puts), replicas)})
			if r.must(err); replicas[0].Extents[0].Segment == r.leader.nextSegment-1 {
				onLast++
			}
		}
		return onLast
	}
	for range 4 {
		r.mount(m, "old", "", size*perSegment)
	}
	put(4 * perSegment)
	r.mount(m, "new", "", size*perSegment)
	// It has a fifth of the pool, so it may take two fifths of the writes.
	if n := put(100); n < 38 || n > 41 {
		t.Fatalf("the new holder took %d of 100 values", n)
	}
	put(50)
	if keys := r.leader.Stats().Keys; keys != 5*perSegment {
		t.Fatalf("the pool holds %d values, and is not full again", keys)
	}
}
