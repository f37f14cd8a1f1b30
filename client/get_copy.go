// This file turns the locations of a get's values into transfers, and runs those. get.go decides whether the bytes count.

package client

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
)

// A long prompt has so many slices that planning them takes milliseconds. So from minHeadStart slices on,
// one read in headShare is copied while the others are planned.
const (
	minHeadStart = 16 << 10
	headShare    = 8
)

// copyAll copies the values that can be read. It returns those reads, whether or not their bytes arrived, and the
// ones that need a new lookup. Nothing is still being copied when it returns.
func (g *getter) copyAll(ctx context.Context, topology *topology, batch []int, locations []location) (attempts []attempt, again []int, err error) {
	attempts = make([]attempt, 0, len(batch))
	plan := func(first, end int) *transfer {
		t := &transfer{topology: topology, expected: g.slicesIn(batch[first:end])}
		for j := first; j < end; j++ {
			i, at := batch[j], &locations[j]
			if err := g.accept(i, at); err != nil {
				g.fail(i, err)
			} else if from, ok := topology.choose(&at.Object, int(g.ref.Id)+j, g.corrupt[i]); !ok {
				again = append(again, i)
			} else if err := g.add(t, i, from); err != nil {
				g.fail(i, err)
			} else {
				attempts = append(attempts, attempt{i, from, t})
				if len(at.Replicas) > 1 && topology.fast(from.replica) {
					t.mayDetour = g.failures.mayDetour()
				}
			}
		}
		return t
	}
	if g.slicesIn(batch) < sys.Limit("head start", minHeadStart) {
		t := plan(0, len(batch))
		err = t.run(ctx, g.session, transport.Read)
		g.finish(t)
		return attempts, again, err
	}

	var copying sync.WaitGroup
	defer copying.Wait() // Planning calls the caller's Alloc, which may panic.
	var headErr error
	cut := (len(batch) + headShare - 1) / headShare
	head, s := plan(0, cut), g.session
	copying.Go(func() { headErr = head.run(ctx, s, transport.Read) })
	rest := plan(cut, len(batch))
	err = rest.run(ctx, s, transport.Read)
	copying.Wait()
	g.finish(head, rest)
	return attempts, again, cmp.Or(headErr, err)
}

func (g *getter) slicesIn(batch []int) (n int) {
	for _, i := range batch {
		n += max(1, len(g.reads[i].Slices))
	}
	return n
}

// finish keeps the accounts of a round's transfers, which have run.
func (g *getter) finish(transfers ...*transfer) {
	var failed []*move
	for _, t := range transfers {
		g.client.meter.countTransfer(t, false)
		failed = append(failed, t.failed...)
		t.recycle()
	}
	g.failures.note(failed)
}

// add adds read i to the transfer, and sets the result that the read will have if the transfer succeeds.
func (g *getter) add(t *transfer, i int, from source) error {
	read, size := &g.reads[i], from.Size()
	if read.Offsets != nil {
		if err := checkRanges(read.Slices, read.Offsets, size); err != nil {
			return err
		}
		for k, local := range read.Slices {
			t.read(from, uint64(read.Offsets[k]), local)
		}
		g.results[i] = Result{N: int64(totalLength(read.Slices))}
		return nil
	}
	into := read.Slices
	if read.Alloc != nil {
		buf, err := g.allocate(i, size)
		if err != nil {
			return err
		}
		into = [][]byte{buf}
	}
	if room := totalLength(into); room < size {
		return fmt.Errorf("%w: the value has %d bytes and the buffer %d; give a larger one", ErrShortBuffer, size, room)
	}
	t.readWhole(from, into)
	g.results[i] = Result{N: int64(size)}
	return nil
}

func (g *getter) allocate(i int, size uint64) (buf []byte, err error) {
	if buf = g.allocated[i]; uint64(len(buf)) == size {
		return buf, nil
	}
	if g.allocated == nil {
		g.allocated = make(map[int][]byte, len(g.reads))
	}
	g.allocated[i], err = g.reads[i].Alloc(int64(size))
	return g.allocated[i], err
}
