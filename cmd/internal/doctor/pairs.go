package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/transport"
)

// wrapOffset is where a fault of some drivers makes offsets wrap around.
const wrapOffset = 4 << 30

// checkPairs moves the pattern from each NIC here to each of a serving host's, with each kind of memory at each end.
func (d *doctor) checkPairs(ctx context.Context) {
	s := d.openStation(ctx, "127.0.0.1:0")
	if s == nil {
		return
	}
	defer s.close()
	far, err := readManifest(ctx, s.witness, d.Target)
	if err != nil {
		d.on("pair", d.Target).fail("run mooncakectl doctor --serve there, with the same token, and give --target the address that it prints", "%v", err)
		return
	}
	for _, f := range far.Findings {
		f.Subject = strings.TrimSpace("far " + f.Subject)
		d.report(f)
	}
	unreached := connectAll(ctx, s, far)
	for i, nic := range s.nics {
		if !slices.Contains(unreached[i], nil) {
			d.on("pair", nic).fail(pathCures[engine.PathRDMA], "it reaches none of the far host's %d NICs", len(far.NICs))
		}
		for j, theirs := range far.NICs {
			t := d.on("pair", nic+" to "+theirs.Name)
			t.path = engine.PathRDMA
			if unreached[i][j] != nil {
				t.warn("none is needed if the two are on different rails; otherwise check the routes and MC_GID_INDEX", "%v", unreached[i][j])
				continue
			}
			for _, near := range s.buffers {
				for _, remote := range far.Buffers {
					c := crossing{nic: endpoint{s.engines[i], theirs.Address}, witness: endpoint{s.witness, d.Target}, near: near, far: remote}
					span := min(uint64(len(near.bytes)), remote.Length)
					offsets, length := windows(span, uint64(d.Size), d.regionSize, far.RegionSize)
					t.subject = fmt.Sprintf("%s to %s, %s to %s", nic, theirs.Name, near.name, remote.Name)
					r, err := c.check(ctx, offsets, length)
					t.moved(fmt.Sprintf("%s are right at each of %d places in %s", size(length), len(offsets), size(span)), r, err)
				}
			}
		}
	}
}

// connectAll tries all pairs at once, since one that cannot connect takes seconds to fail.
func connectAll(ctx context.Context, s *station, far manifest) [][]error {
	failures := make([][]error, len(s.engines))
	var connecting sync.WaitGroup
	for i, t := range s.engines {
		failures[i] = make([]error, len(far.NICs))
		for j, theirs := range far.NICs {
			connecting.Go(func() { _, _, failures[i][j] = t.Route(ctx, theirs.Address) })
		}
	}
	connecting.Wait()
	return failures
}

// windows shares the pattern out among the places where faults hide: both ends of a buffer, the end of either
// host's first region, and wrapOffset. They leave room for the margin.
func windows(span, pattern uint64, regionSizes ...uint64) (offsets []uint64, length uint64) {
	length = min(pattern, span) / 4
	last := span - length - margin
	offsets = []uint64{0, last}
	for _, boundary := range append(regionSizes, wrapOffset) {
		if boundary < span {
			offsets = append(offsets, min(last, boundary-min(boundary, length/2)))
		}
	}
	slices.Sort(offsets)
	return slices.Compact(offsets), length
}

// endpoint is one way to the serving host.
type endpoint struct {
	transfers
	peer string
}

// transfers is the part of *engine.Transfers that a crossing calls. Tests replace it to do damage.
type transfers interface {
	Write(ctx context.Context, peer string, pieces []engine.Piece) error
	Read(ctx context.Context, peer string, pieces []engine.Piece) error
}

// crossing is a pair of NICs, with a buffer at each end.
type crossing struct {
	nic, witness endpoint
	near         buffer
	far          farBuffer
}

// check compares each direction with what the witness sees. Reading back through the NIC would
// miss a path that makes the same mistake both ways.
func (c crossing) check(ctx context.Context, offsets []uint64, length uint64) (r rates, err error) {
	want, got := make([]byte, length), make([]byte, length)
	for _, offset := range offsets {
		local, remote := c.near, c.far.Address+offset+margin
		local.bytes = local.bytes[offset:][:length]
		piece := func(b []byte) []engine.Piece { return []engine.Piece{{Local: b, Remote: remote}} }
		for _, step := range []func() error{
			func() error { fill(want); return local.exchange(transport.Read, want) },
			func() error {
				return timed(&r.write, len(want), func() error { return c.nic.Write(ctx, c.nic.peer, piece(local.bytes)) })
			},
			func() error { return c.witness.Read(ctx, c.witness.peer, piece(got)) },
			func() error { return compare("after a write", got, want) },
			func() error { fill(want); return c.witness.Write(ctx, c.witness.peer, piece(want)) },
			func() error {
				return timed(&r.read, len(want), func() error { return c.nic.Read(ctx, c.nic.peer, piece(local.bytes)) })
			},
			func() error { return local.exchange(transport.Write, got) },
			func() error { return compare("after a read", got, want) },
		} {
			if err := step(); err != nil {
				return r, fmt.Errorf("from offset %d on: %w", offset, err)
			}
		}
	}
	return r, nil
}
