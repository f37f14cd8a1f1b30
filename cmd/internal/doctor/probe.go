package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

const (
	// A value of the doctor's is at most this share of its segment, so that one for each path stays under 10%.
	probeShare = 32
	// It is put only while the segment and the pool are at most this full, well below where watermarks are set.
	roomyPercent = 70
	// largestRegion is where a holder's first RDMA region ends, unless it has a lower limit.
	largestRegion = 2 << 30
	// block is the unit in which a holder's memory is taken to have changed or not.
	block = 4 << 10
)

// prober moves bytes to and from the holders of a live pool.
type prober struct {
	*doctor
	link *masterlink.Caller
	run  uint64
	puts int
}

func (p *prober) probe(ctx context.Context, s *wire.Segment, passages []passage) {
	buf := make([]byte, min(uint64(p.Size), s.Size))
	for i, way := range passages {
		t := p.on("pattern", fmt.Sprint(way.path, " to ", s.Address))
		t.path = way.path
		// Asked before each put, since the pool may be filling.
		pool, err := p.link.Pool(ctx)
		if err == nil {
			err = way.Register(buf)
		}
		if err != nil {
			t.moved("", rates{}, err)
			continue
		}
		// The last is TCP, which shares nothing with the others.
		witness := passages[len(passages)-1]
		if i == len(passages)-1 {
			witness = passages[0]
		}
		fallbacks := way.Stats().RDMAFallbacks
		var r rates
		var what string
		if hasRoom(pool, s.Address) {
			what, err = p.putAndGet(ctx, s, way, witness, buf, &r)
		} else {
			what, err = readInPlace(ctx, s, way, witness, buf, &r)
		}
		_ = way.Unregister(gpu.Address(buf))
		if err == nil && way.path == engine.PathRDMA && way.Stats().RDMAFallbacks > fallbacks {
			err = errors.New("RDMA failed, and TCP stood in")
		}
		if errors.Is(err, errInconclusive) {
			t.skip("%v", err)
		} else {
			t.moved(what, r, err)
		}
	}
}

var errInconclusive = errors.New("not checked")

func hasRoom(pool *wire.PoolStatus, name string) bool {
	roomy := func(used, capacity uint64) bool { return used <= capacity/100*roomyPercent }
	// A client's segments share its name, and a put may go to any of them.
	return roomy(pool.Used, pool.Capacity) &&
		slices.ContainsFunc(pool.Segments, func(s *wire.SegmentStatus) bool { return s.Name == name }) &&
		!slices.ContainsFunc(pool.Segments, func(s *wire.SegmentStatus) bool {
			return s.Name == name && (s.Draining || s.Silent || !roomy(s.Used, s.Capacity))
		})
}

// putAndGet stores the pattern over one path, and reads it over that and the witness's.
func (p *prober) putAndGet(ctx context.Context, s *wire.Segment, way, witness passage, buf []byte, r *rates) (what string, err error) {
	// No size comes twice in a row of puts, or the client would reserve space ahead.
	p.puts++
	buf = buf[:min(len(buf), int(s.Size/probeShare))-p.puts%block]
	key := fmt.Sprintf("%016x-%d", p.run, p.puts)
	fill(buf)
	want := bytes.Clone(buf)
	// Also after a failed or interrupted put, which may have taken effect.
	defer func() {
		left := way.Remove(context.WithoutCancel(ctx), key, client.RemoveOptions{Force: true})
		if left != nil && !errors.Is(left, client.ErrNotFound) {
			p.on("cleanup", key).warn("run mooncakectl rm --all --force --tenant_id="+tenant+", or leave it to eviction",
				"the pattern could not be removed: %v", left)
		}
	}()
	err = timed(&r.write, len(buf), func() error {
		return way.PutBatch(ctx, []client.Item{{Key: key, Slices: [][]byte{buf}}}, client.PutOptions{PreferredSegments: []string{s.Address}})[0]
	})
	if err != nil {
		return "", err
	}
	if info := way.Stat(ctx, key)[0]; info.Err != nil {
		return "", info.Err
	} else if len(info.Replicas) == 0 || info.Replicas[0].Extents[0].Segment != s.Address {
		return "", errors.New("the put went to another holder, so this one has failed to take it, or has filled up meanwhile")
	}
	for _, reader := range []passage{way, way, witness} {
		best := &r.read
		if reader != way {
			best = new(int64)
		}
		clear(buf)
		err := timed(best, len(buf), func() error {
			_, err := reader.GetInto(ctx, key, buf)
			return err
		})
		if err == nil {
			err = compare(fmt.Sprintf("when put over %s and read over %s", way.path, reader.path), buf, want)
		}
		if err != nil {
			return "", err
		}
	}
	return size(len(buf)) + " are right", nil
}

// readInPlace reads what a full holder has, across the end of its first region if it has
// several. That tells the master nothing, so no value is leased or counts as used.
func readInPlace(ctx context.Context, s *wire.Segment, way, witness passage, buf []byte, r *rates) (what string, err error) {
	var offset uint64
	if n := uint64(len(buf)); s.Size > largestRegion && n < largestRegion {
		offset = min(largestRegion-n/2, s.Size-n)
	}
	ours, theirs := way.engine.Peer(s.Address, transport.Writer{}), witness.engine.Peer(s.Address, transport.Writer{})
	defer ours.Close()
	defer theirs.Close()
	read := func(peer *engine.Peer, into []byte) error {
		return peer.Read(ctx, []transport.Range{{Region: transport.RegionID(s.Region), Offset: offset, Local: into}})
	}
	before, after := make([]byte, len(buf)), make([]byte, len(buf))
	err = read(theirs, before)
	for pass := 0; pass < passes && err == nil; pass++ {
		fill(buf)
		err = timed(&r.read, len(buf), func() error { return read(ours, buf) })
	}
	if err == nil {
		err = read(theirs, after)
	}
	if err != nil {
		return "", err
	}
	steady := keepSteady(buf, before, after)
	if steady == 0 {
		return "", fmt.Errorf("%w: the holder has no room to spare, and all that was read changed meanwhile", errInconclusive)
	}
	return fmt.Sprintf("no room to write without evicting, but %s of its bytes agree with a read over %s", size(steady), witness.path),
		compare(fmt.Sprintf("when read over %s and over %s", way.path, witness.path), buf, before)
}

// keepSteady takes the blocks that the holder's writers have changed out of a
// comparison of got with before, and returns the size of the rest.
func keepSteady(got, before, after []byte) (steady int) {
	for start := 0; start < len(got); start += block {
		end := min(start+block, len(got))
		if bytes.Equal(before[start:end], after[start:end]) {
			steady += end - start
		} else {
			copy(got[start:end], before[start:end])
		}
	}
	return steady
}
