package state

import (
	"fmt"
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestANewHolderInAFullPoolTakesABoundedShare(t *testing.T) {
	const size, perSegment = 64, 50
	r := newRig(t)
	m := r.open("")
	put := func(n int) (onLast int) { return r.putMany(m, n, r.leader.Counters().NextSegment-1) }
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

// putMany returns how many of n values of 64 bytes went to a segment.
func (r *rig) putMany(m *actor, n int, on wire.SegmentID, avoid ...wire.SegmentID) (count int) {
	for range n {
		outcome, err := r.change(m, &wire.Change{Reserve: &wire.Reserve{Keys: keys("new"), Sizes: []uint64{64}, Avoid: avoid}})
		r.must(err)
		replicas := grantsOf(outcome)[0]
		_, err = r.change(m, &wire.Change{Commit: commitOf(fmt.Sprint(replicas[0].ID), replicas)})
		if r.must(err); replicas[0].Extents[0].Segment == on {
			count++
		}
	}
	return count
}

func TestANewcomerThatWasOutOfReachDoesNotCatchUp(t *testing.T) {
	r := newRig(t)
	m := r.open("")
	for range 4 {
		r.mount(m, "old", "", 64*50)
	}
	r.putMany(m, 200, 0)
	r.mount(m, "new", "", 64*50)
	r.putMany(m, 100, 0, 5)
	if n := r.putMany(m, 40, 5); n > 18 {
		t.Fatalf("the newcomer took %d of 40 values, want two fifths", n)
	}
}

func TestANewLeaderForgetsNewcomersThatAreFull(t *testing.T) {
	r := newRig(t)
	m, first := r.open(""), r.open("")
	r.mount(first, "first", "", 64*50)
	r.putMany(m, 50, 0)
	for range 4 {
		r.mount(m, "second", "", 64*50)
	}
	r.putMany(m, 400, 0)
	r.mount(m, "new", "", 64*50)
	r.must(r.propose(func(p *Plan) error { return p.CloseSession(first.Session) }))
	r.failover()
	r.now = r.now.Add(MaxWindow)
	if n := r.putMany(m, 40, 6); n > 18 {
		t.Fatalf("the newcomer took %d of 40 values, want two fifths", n)
	}
}
