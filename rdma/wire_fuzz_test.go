package rdma

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/transport"
)

// FuzzMessages reads a line as a request and as an answer, and uses whatever passes the checks. It needs no device.
func FuzzMessages(f *testing.F) {
	gid := netip.MustParseAddr("::ffff:192.0.2.1")
	ours := &portState{Name: "a:1", Addresses: []address{{Kind: routableIPv4, GID: gid}}, MTU: 1024, MaxMessage: 1 << 30, ReadsIn: 16}
	far := regions{{Length: 100, Address: 1 << 40, Keys: []uint32{1, 2}}, {Start: 100, Length: 4096, Address: 7, Keys: []uint32{3, 4}}}
	for _, message := range []any{
		request{Describe: new(transport.RegionID(3))},
		request{Connect: &offer{Kind: routableIPv4, MTU: 1024, Reads: 16, End: end{GID: gid, Number: 9, PSN: 1}}},
		request{Connect: &offer{Kind: routableIPv4, MTU: 256, Reads: 1}},
		answer{Ports: []*portState{ours, {Name: "b:1", Device: 1, Addresses: ours.Addresses}}, MayWrite: true, Regions: far},
		answer{Ports: []*portState{nil}, Status: 2, Failure: "no", End: &end{}},
	} {
		var line bytes.Buffer
		if err := send(&line, message); err != nil {
			f.Fatal(err)
		}
		f.Add(line.Bytes())
	}
	local := make([]byte, 2*probeSize)
	f.Fuzz(func(t *testing.T, line []byte) {
		var r request
		if newReceiver(bytes.NewReader(line))(&r) == nil && r.Connect != nil {
			if at, err := r.Connect.check(ours); err == nil {
				path := r.Connect.path(&Settings{}, at, end{GID: gid}, r.Connect.End, time.Second)
				if !slices.Contains([]int{256, 512, 1024}, path.MTU) || at.GID != gid || r.Connect.Reads < 1 || r.Connect.Reads > ours.ReadsIn {
					t.Fatalf("%+v was accepted", r.Connect)
				}
			}
		}
		var a answer
		if newReceiver(bytes.NewReader(line))(&a) != nil || slices.Contains(a.Ports, nil) || a.Regions.check(a.Ports) != nil {
			return
		}
		for _, p := range pairUp([]*portState{ours}, a.Ports, func(pair) bool { return true }) {
			checkPlansTheEnd(t, a.Regions, a.Ports[p.theirs].Device, local[:min(uint64(len(local)), a.Regions.size())])
		}
	})
}

// checkPlansTheEnd holds that the last bytes of far can be read into local, each piece from a region with its key.
func checkPlansTheEnd(t *testing.T, far regions, device int, local []byte) {
	near := region{Start: addressOf(local), Length: uint64(len(local)), Address: addressOf(local), Keys: []uint32{0}}
	offset := far.size() - near.Length
	p := planner{span: transport.SpanOf([]transport.Range{{Offset: offset, Local: local}}), local: regions{near},
		remote: map[transport.RegionID]regions{0: far}, remoteDevice: device, maxMessage: 1000}
	for p.more() {
		for _, work := range p.next(make([]verbs.Work, 0, 4)) {
			from := far[slices.IndexFunc(far, func(r region) bool { return r.holds(offset) })]
			if work.Length == 0 || work.Remote != from.Address+offset-from.Start || work.RemoteKey != from.Keys[device] ||
				!from.holds(offset+uint64(work.Length)-1) {
				t.Fatalf("%+v is not at %d of %+v", work, offset, from)
			}
			offset += uint64(work.Length)
		}
	}
	if offset != far.size() {
		t.Fatalf("the plan ends at %d of %d", offset, far.size())
	}
}
