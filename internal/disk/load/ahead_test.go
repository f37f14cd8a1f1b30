package load

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
)

const ringSize, loadTime = 16 * (Block + Sector), 10 * time.Millisecond

// slowDisk fills each value with its version, and has none of version 0.
type slowDisk struct {
	loads, drops atomic.Uint64
	hang         time.Duration // is added to the load of version 1
}

func (d *slowDisk) Drops() uint64 { return d.drops.Load() }
func (*slowDisk) ID() uint64      { return 1 }

func (d *slowDisk) Load(_ uint64, p *wire.Piece, into []byte) (int64, bool) {
	d.loads.Add(1)
	copy(into[7:], bytes.Repeat([]byte{byte(p.Version)}, int(p.Length)))
	if time.Sleep(loadTime); p.Version == 1 {
		time.Sleep(d.hang)
	}
	return 7, p.Version != 0
}

// aheadRig has a reader that takes copyTime before it copies.
type aheadRig struct {
	*testing.T
	disk     slowDisk
	reader   *Reader
	copyTime time.Duration
}

func withAhead(t *testing.T, test func(*aheadRig)) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		var server Server
		r, memory := &aheadRig{T: t}, make([]byte, WindowSize+ringSize)
		defer server.Add(&r.disk, memory, 1)()
		dial := func(context.Context) (net.Conn, error) {
			near, far := net.Pipe()
			go server.Serve(far)
			return near, nil
		}
		r.reader = NewReader(t.Context(), dial, stall, func(_ context.Context, _ uint64, copies []Copy) error {
			time.Sleep(r.copyTime)
			for _, c := range copies {
				copy(c.Local, memory[c.Offset:])
			}
			return nil
		})
		test(r)
	})
}

// Values of different versions differ in size, so that the ring wraps at ever other places.
func sizeOf(version uint64) uint64 { return Block/2 + version%3*Block/4 }

func (r *aheadRig) check(from, to uint64) {
	var wants []Want
	for version := from; version < to; version++ {
		wants = append(wants, Want{Version: version, Size: sizeOf(version), Ahead: true})
	}
	if _, err := r.reader.Read(r.Context(), 1, wants); err != nil {
		r.Error(err)
	}
}

func (r *aheadRig) read(version uint64) (took time.Duration) {
	began, got := time.Now(), make([]byte, sizeOf(version))
	missing, err := r.reader.Read(r.Context(), 1, []Want{{Version: version, Size: sizeOf(version), Local: got}})
	if err != nil || missing[version] != (version == 0) || bytes.Count(got, []byte{byte(version)}) != len(got) {
		r.Errorf("version %d has wrong bytes, is missing (%v), or gave %v", version, missing, err)
	}
	return time.Since(began)
}

func TestAChainIsLoadedOnceAndAheadOfItsReader(t *testing.T) {
	withAhead(t, func(r *aheadRig) {
		r.check(1, 61)
		time.Sleep(8 * loadTime)
		if n := r.disk.loads.Load(); n < 16 || n > 30 {
			r.Errorf("%d values were loaded into a ring for about 20", n)
		}
		for version := uint64(1); version < 61; version++ {
			if took := r.read(version); took > 0 {
				r.Errorf("version %d took %v", version, took)
			}
			time.Sleep(loadTime / 2)
		}
		if n := r.disk.loads.Load(); n != 60 {
			r.Errorf("60 values took %d loads", n)
		}
	})
}

func TestChecksThatNoReadFollowsCostTheDiskLittle(t *testing.T) {
	withAhead(t, func(r *aheadRig) {
		for i := range uint64(100) {
			r.check(1+30*i, 31+30*i)
			time.Sleep(aheadLife / 50)
		}
		time.Sleep(2 * aheadLife)
		if n := r.disk.loads.Load(); n > 3*30 {
			r.Errorf("%d values were loaded in twice the life of one", n)
		}
		r.check(9000, 9001)
		if time.Sleep(2 * loadTime); r.read(9000) > 0 {
			r.Error("stale values keep a new one out")
		}
	})
}

func TestWhatWasLoadedAheadStaysUntilItsReaderHasAnswered(t *testing.T) {
	withAhead(t, func(r *aheadRig) {
		r.check(1, 2)
		r.copyTime = 4 * aheadLife
		var reading sync.WaitGroup
		reading.Go(func() { r.read(1) })
		time.Sleep(2 * aheadLife)
		r.check(2, 100)
		reading.Wait()
	})
}

func TestRandomChecksAndReadsGiveRightBytes(t *testing.T) {
	withAhead(t, func(r *aheadRig) {
		r.copyTime = loadTime
		var callers sync.WaitGroup
		for seed := range uint64(4) {
			callers.Go(func() {
				for random, i := rand.New(rand.NewPCG(seed, 1)), 0; i < 100; i++ {
					first := random.Uint64N(200)
					r.check(first, first+random.Uint64N(30))
					for n := range random.Uint64N(8) {
						r.read(first + n)
					}
				}
			})
		}
		callers.Wait()
	})
}

func TestWhatWasLoadedBeforeADropIsLoadedAgain(t *testing.T) {
	withAhead(t, func(r *aheadRig) {
		r.check(1, 2)
		time.Sleep(2 * loadTime)
		r.disk.drops.Add(1)
		if r.read(1); r.disk.loads.Load() != 2 {
			r.Error("it was served from memory")
		}
	})
}

func TestAnAbandonedLoadGivesBackItsOwnSlot(t *testing.T) {
	withAhead(t, func(r *aheadRig) {
		r.disk.hang, r.copyTime = 3*workingPause, loadTime
		for range 3 {
			ctx, cancel := context.WithTimeout(r.Context(), loadTime)
			if _, err := r.reader.Read(ctx, 1, []Want{{Version: 1, Size: 1, Local: make([]byte, 1)}}); err == nil {
				r.Error("the read outlasted its context")
			}
			cancel()
		}
		time.Sleep(2 * r.disk.hang)
		var readers sync.WaitGroup
		for version := range uint64(slots) {
			readers.Go(func() { r.read(2 + version) })
		}
		readers.Wait()
	})
}
