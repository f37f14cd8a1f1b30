package rdma

// These tests run on doubles of the kinds of NIC that GPU hosts have. So does the transport suite, in package engine.

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/internal/verbs/verbstest"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// connected returns a client that has all of its queue pairs.
func (r *rig) connected(pairs int) *Client {
	c := r.newClient(true)
	must(r.t, r.write(c))
	eventually(r.t, "every pair is connected", func() bool {
		conn := connectionOf(c)
		conn.mu.Lock()
		defer conn.mu.Unlock()
		return len(conn.channels) == 2*pairs
	})
	return c
}

// bulk exposes a segment, and returns it with a registered buffer of its size.
func (r *rig) bulk(size int) (*segment.Segment, []byte) {
	s, err := segment.New(int64(size), segment.Options{})
	must(r.t, err)
	local, err := mapMemory(size)
	must(r.t, errors.Join(err, r.table.Expose(s), r.holder.Expose(s), s.Close(), r.caller.Register(local)))
	r.t.Cleanup(func() { must(r.t, unix.Munmap(local)) })
	return s, local
}

func TestBytesArriveThroughEachKindOfNIC(t *testing.T) {
	// These kinds differ between the two ends, which the transport suite cannot tell apart. Host 1 is the holder.
	globalAt := func(end int) verbstest.Kind {
		return verbstest.Kind{NICs: 1, Shape: func(n *verbstest.NIC, host int) {
			n.InfiniBand(host)
			n.State.NeedsGlobal = host == end
		}}
	}
	bondAtHolder := verbstest.Kind{NICs: 1, Shape: func(n *verbstest.NIC, host int) { n.State.Bonded = host == 1 }}
	for name, c := range map[string]struct {
		verbstest.Kind
		busy int // how many queue pairs a large call uses
	}{
		"mlx5 RoCE":                           {verbstest.Kinds["mlx5 RoCE"], 8},
		"mlx5 InfiniBand":                     {verbstest.Kinds["mlx5 InfiniBand"], 8},
		"ionic, scaled down":                  {verbstest.Kinds["ionic, scaled down"], 8},
		"a holder that needs a global header": {globalAt(1), 1},
		"a caller that needs a global header": {globalAt(2), 1},
		"a bond at the holder":                {bondAtHolder, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRigWith(t, Settings{ServiceLevel: 5}, verbstest.Like(c.NICs, c.Shape))
			client, random := r.connected(c.NICs), rand.NewChaCha8([32]byte{})
			s, local := r.bulk(5 * mib)
			for round, longest := range []int{len(local), 5000, 100_000, 3 * mib} {
				var ranges []transport.Range
				for at := 0; at < len(local); {
					n := min(len(local)-at, 1+int(random.Uint64()%uint64(longest)))
					ranges, at = append(ranges, transport.Range{Region: s.ID(), Offset: uint64(len(local) - at - n), Local: local[at:][:n]}), at+n
				}
				_, _ = random.Read(local)
				want := bytes.Clone(local)
				must(t, client.Move(t.Context(), transport.Write, ranges))
				busy := slices.DeleteFunc(verbstest.Each(r.network, func(q *verbstest.QueuePair) int { return q.Moved }), func(n int) bool { return n < minStripe/2 })
				if round == 0 && len(busy) != c.busy {
					t.Errorf("the call used %d queue pairs, want %d", len(busy), c.busy)
				}
				for _, part := range ranges {
					if !bytes.Equal(s.Bytes()[part.Offset:][:len(part.Local)], part.Local) {
						t.Fatalf("wrong bytes were written at %d", part.Offset)
					}
				}
				clear(local)
				if must(t, client.Move(t.Context(), transport.Read, ranges)); !bytes.Equal(local, want) {
					t.Fatal("wrong bytes were read")
				}
			}
			if levels := verbstest.Each(r.network, func(q *verbstest.QueuePair) int { return q.Path.ServiceLevel }); slices.Min(levels) != 5 {
				t.Errorf("the service levels are %v", levels)
			}
		})
	}
}

func TestTheGIDThatReachesThePeerIsFound(t *testing.T) {
	for name, c := range map[string]struct {
		holder, caller, dead []int // subnets
		connects             int64 // at the holder
	}{
		"a shared subnet comes first":      {[]int{1, 3}, []int{2, 3}, []int{1, 2}, 2},
		"the next is tried, and then kept": {[]int{1, 3}, []int{1, 3}, []int{1}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRigWith(t, Settings{}, verbstest.Like(1, func(n *verbstest.NIC, host int) {
				n.RoCE(host, [][]int{1: c.holder, 2: c.caller}[host]...)
				for _, subnet := range c.dead {
					n.Unanswered = append(n.Unanswered, verbstest.Address(subnet, 3-host))
				}
			}))
			r.connected(1)
			for _, gid := range verbstest.Each(r.network, func(q *verbstest.QueuePair) netip.Addr { return q.Path.RemoteGID }) {
				if gid != verbstest.Address(3, 1) && gid != verbstest.Address(3, 2) || r.far[0].Connects.Load() != c.connects {
					t.Errorf("a queue pair leads to %v, after %d connects", gid, r.far[0].Connects.Load())
				}
			}
		})
	}
}

func TestAnUnfitDeviceIsLeftOutUnlessItWasNamed(t *testing.T) {
	for why, c := range map[string]struct {
		spoil   func(*verbstest.NIC)
		ifNamed string // the ports in use, or "" for an error
	}{
		"has no GID 3":            {func(n *verbstest.NIC) { n.RoCE(1) }, ""},
		"no reliable connection ": {func(n *verbstest.NIC) { n.NoRC = true }, ""},
		"cannot allocate memory":  {func(n *verbstest.NIC) { n.Budget = 1 }, ""},
		"runs at 25 Gb/s":         {func(n *verbstest.NIC) { n.State.Gbps = 25 }, "[nic0:1 nic1:1 nic2:1]"},
		"EFA is not offered":      {func(n *verbstest.NIC) { n.NoRC, n.Caps.Vendor = true, verbs.VendorAmazon }, "[nic0:1 nic2:1]"},
	} {
		open := func(named bool, count int) (*Fabric, string, error) {
			nics := verbstest.Like(count, func(*verbstest.NIC, int) {})(verbstest.NewSwitch(t), 1)
			c.spoil(nics[count/2])
			f, log, err := openNICs(t, named, Settings{GIDIndex: new(3)}, nics...)
			return f, log.String(), err
		}
		f, log, err := open(false, 3)
		must(t, err)
		if fmt.Sprint(f.Ports()) != "[nic0:1 nic2:1]" || strings.Count(log, "WARN") != 1 || !strings.Contains(log, why) {
			t.Errorf("%s: it uses %v, and logs %s", why, f.Ports(), log)
		}
		if f, _, err = open(true, 3); c.ifNamed == "" && (errors.Is(err, ErrNoDevice) || !strings.Contains(fmt.Sprint(err), why)) ||
			c.ifNamed != "" && (err != nil || fmt.Sprint(f.Ports()) != c.ifNamed) {
			t.Errorf("%s: naming it gave %v", why, err)
		}
		// ErrNoDevice makes an engine use TCP. A slow device is not slow by itself.
		if _, _, err = open(false, 1); errors.Is(err, ErrNoDevice) == strings.Contains(why, "Gb/s") {
			t.Errorf("%s: as the only device it gave %v", why, err)
		}
	}
}

func TestOnlyDevicesThatSlowTheRestAreLeftOut(t *testing.T) {
	for want, rates := range map[string][]float64{
		"[400]":                 {25, 25, 400},
		"[400 0 400]":           {400, 100, 0, 400},
		"[200 400 400 400]":     {200, 400, 400, 400},
		"[100 100 100 100 400]": {100, 100, 100, 100, 400},
	} {
		var all []vetted
		for _, rate := range rates {
			all = append(all, vetted{gbps: rate})
		}
		markSlow(all)
		var kept []float64
		for _, v := range all {
			if v.unfit == nil {
				kept = append(kept, v.gbps)
			}
		}
		if fmt.Sprint(kept) != want {
			t.Errorf("of %v it keeps %v", rates, kept)
		}
	}
}

func TestADeviceThatRefusesASegmentIsLeftOut(t *testing.T) {
	r := newRigWith(t, Settings{}, verbstest.Like(2, func(n *verbstest.NIC, host int) {
		if host == 1 {
			n.Budget = map[string]uint64{"nic0": 2 * mib, "nic1": 8 * mib}[n.Name()]
		}
	}))
	c := r.connected(2)

	// A segment that no device takes costs none of them. Its last page is always a small one.
	huge, err := segment.New(9*mib, segment.Options{})
	must(t, err)
	if err := errors.Join(r.holder.Expose(huge), huge.Close()); !strings.Contains(fmt.Sprint(err), "MC_STORE_USE_HUGEPAGE") || len(r.holder.Ports()) != 2 {
		t.Fatalf("got %v, and %v are left", err, r.holder.Ports())
	}

	s, _ := r.bulk(4 * mib)
	for i := range 8 {
		must(t, r.move(c, []transport.Op{transport.Write, transport.Read}[i%2], s, 100*i))
	}
	if got := fmt.Sprint(r.holder.Ports()); got != "[nic1:1]" {
		t.Fatalf("it uses %s", got)
	}
}

func TestALimitOfTheProcessIsNotBlamedOnADevice(t *testing.T) {
	nics := verbstest.Like(2, func(n *verbstest.NIC, _ int) { n.Budget = 3 * mib })(verbstest.NewSwitch(t), 1)
	nics[0].Partner, nics[1].Partner = nics[1], nics[0]
	f, _, err := openNICs(t, false, Settings{}, nics...)
	must(t, err)
	s, err := segment.New(2*mib, segment.Options{})
	must(t, err)
	if err := errors.Join(f.Expose(s), s.Close()); !errors.Is(err, unix.ENOMEM) || len(f.Ports()) != 2 {
		t.Fatalf("got %v, and %v are left", err, f.Ports())
	}
}
