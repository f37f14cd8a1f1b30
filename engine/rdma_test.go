//go:build rdma

package engine_test

// With this tag the suite runs on the RDMA path, in the Soft-RoCE guest, beside
// the tests in this file and in rdma_fault_test.go.

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/guesttest"
	"github.com/mooncake/mooncake/rdma"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

const packet = 4096

func init() {
	paths, remotePaths = []engine.Path{engine.PathRDMA}, []engine.Path{engine.PathRDMA}
	holderConfig = engine.Config{Protocol: "rdma", Devices: []string{"rxe0"}}
	callerConfig = engine.Config{Devices: []string{"rxe1"}}
}

// on forces RDMA over the given devices.
func on(devices ...int) engine.Config {
	config := engine.Config{Force: engine.PathRDMA}
	for _, device := range devices {
		config.Devices = append(config.Devices, guesttest.Name(device))
	}
	return config
}

// rdmaRig has a registered buffer as large as its segment.
type rdmaRig struct {
	*rig
	local []byte
	round byte
}

func newRDMARig(t *testing.T, holder, caller engine.Config, size int) *rdmaRig {
	t.Helper()
	r := &rdmaRig{rig: &rig{holder: newEngine(t, holder), caller: newEngine(t, caller)}}
	r.segment, r.peer = expose(t, r.holder, int64(size)), r.as(alice)
	r.local = make([]byte, size+777)[777:]
	must(t, r.caller.Register(r.local))
	return r
}

// roundTrip writes new bytes from local[from:] at offset, checks the whole
// segment, and reads them back.
func (r *rdmaRig) roundTrip(t *testing.T, from, offset, length int) {
	t.Helper()
	r.round++
	data, local, want := noise(r.round, length), r.local[from:][:length], bytes.Clone(r.segment.Bytes())
	copy(local, data)
	copy(want[offset:], data)
	must(t, r.peer.Write(t.Context(), r.at(uint64(offset), local)))
	wantBytes(t, "the segment after the write", r.segment.Bytes(), want)
	clear(local)
	must(t, r.peer.Read(t.Context(), r.at(uint64(offset), local)))
	wantBytes(t, "the segment after the read", r.segment.Bytes(), want)
	wantBytes(t, "what was read", local, data)
}

// wantBytes says where got is wrong and what stands there, which tells a lost packet from a late or misplaced one.
func wantBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	first, last := len(want), -1
	for i := range want {
		if got[i] != want[i] {
			first, last = min(first, i), i
		}
	}
	sample := got[first:min(len(got), first+16)]
	t.Fatalf("%s is wrong from byte %d to byte %d of %d. It starts with %x, whose place in the right bytes is %d",
		what, first, last, len(want), sample, bytes.Index(want, sample))
}

// received returns how many packets each device gets while do runs.
func received(t *testing.T, do func()) (packets [4]int) {
	t.Helper()
	for device := range packets {
		packets[device] = -guesttest.Packets(t, device)
	}
	do()
	for device := range packets {
		packets[device] += guesttest.Packets(t, device)
	}
	return packets
}

// 3 GiB on a NIC that allows 2 GiB, at a thousandth of the size.
func TestASplitSegmentTakesWritesInEveryRegion(t *testing.T) {
	holder, caller := on(0), on(1)
	holder.RDMA.MaxRegionSize, caller.RDMA.MaxRegionSize = 2*miB, 768*kiB
	r := newRDMARig(t, holder, caller, 3*miB)
	before := guesttest.Held(t).MR
	expose(t, r.holder, 3*miB)
	if regions := guesttest.Held(t).MR - before; regions != 2 {
		t.Fatalf("the segment is %d regions", regions)
	}
	// The caller's first region ends at the last page boundary within its limit.
	edge := 768*kiB - int(uintptr(unsafe.Pointer(&r.local[0]))%packet)
	packets := received(t, func() {
		for _, offset := range []int{0, 19 * miB / 10, 2*miB + kiB, 5 * miB / 2} {
			r.roundTrip(t, 0, offset, 64*kiB)
		}
		r.roundTrip(t, edge-12_345, 2*miB-54_321, 100_003) // across both sides' edges
		r.roundTrip(t, edge-1001, 2*miB-1001, 1001)        // to the last byte of both
		r.roundTrip(t, edge-1, 2*miB-1, 2)                 // one byte either side
		r.roundTrip(t, 3*miB-70_001, 3*miB-70_001, 70_001) // to the very end
		r.roundTrip(t, 1, 0, 3*miB-1)
	})
	if packets[0] < 3*miB/packet || packets[1] < 3*miB/packet {
		t.Fatalf("the devices received %v packets", packets)
	}
}

func TestScattered64KiBBlocks(t *testing.T) {
	const block, blocks = 64 * kiB, 48
	holder := on(0)
	holder.RDMA.MaxRegionSize = 1000 * kiB
	r := newRDMARig(t, holder, on(1), block*blocks)
	data, order := noise(1, len(r.local)), rand.New(rand.NewPCG(1, 1)).Perm(blocks)
	var ranges []transport.Range
	for from, to := range order {
		ranges = append(ranges, r.at(uint64(to*block), r.local[from*block:][:block])...)
	}
	copy(r.local, data)
	must(t, r.peer.Write(t.Context(), ranges))
	for from, to := range order {
		if !bytes.Equal(r.segment.Bytes()[to*block:][:block], data[from*block:][:block]) {
			t.Fatalf("block %d is not at %d", from, to)
		}
	}
	clear(r.local)
	must(t, r.peer.Read(t.Context(), ranges))
	if !bytes.Equal(r.local, data) {
		t.Fatal("wrong bytes were read")
	}
}

func TestARangeLongerThanAMessage(t *testing.T) {
	newRDMARig(t, on(0), on(1), 9*miB).roundTrip(t, 0, 0, 9*miB)
}

func TestTheLesserMTUIsUsed(t *testing.T) {
	capped := on(1)
	capped.RDMA.MTU = 512
	for _, c := range []struct {
		holder int
		caller engine.Config
		mtu    int
	}{{3, on(1), 1024}, {0, on(3), 1024}, {0, capped, 512}, {0, on(1), 4096}} {
		r := newRDMARig(t, on(c.holder), c.caller, miB)
		wantPath(t, r.peer, engine.PathRDMA)
		got := received(t, func() { r.roundTrip(t, 0, 0, 256*kiB) })[c.holder]
		if want := 256 * kiB / c.mtu; got < want || got >= 2*want {
			t.Errorf("a write took %d packets; want about %d of %d bytes", got, want, c.mtu)
		}
	}
}

func TestLargeBatchesAreSpreadOverThePorts(t *testing.T) {
	r := newRDMARig(t, on(0, 1), on(2, 3), 2*miB)
	eventually(t, "both pairs of ports carry a batch", func() bool {
		p := received(t, func() { must(t, r.peer.Write(t.Context(), r.at(0, r.local))) })
		return p[0] >= miB/packet && p[1] >= miB/packet
	})
}

func TestChoiceOfDevices(t *testing.T) {
	_, err := engine.New(engine.Config{Protocol: "rdma", Devices: []string{"rxe0", "mlx5_9"}})
	if wantError(t, err, engine.ErrProtocol); !strings.Contains(err.Error(), `"mlx5_9"; this host has rxe0, rxe1, rxe2, rxe3`) {
		t.Errorf("a missing device gave %v", err)
	}
	for variable, settings := range map[string]rdma.Settings{"MC_GID_INDEX": {GIDIndex: new(9)}, "MC_CUSTOM_TOPO_JSON": {TopologyFile: t.TempDir()}} {
		_, err = engine.New(engine.Config{Protocol: "rdma", Devices: []string{"rxe0"}, RDMA: settings})
		if wantError(t, err, engine.ErrProtocol); !strings.Contains(err.Error(), variable) {
			t.Errorf("a wrong %s gave %v", variable, err)
		}
	}
	// With no device named, those without the GID are left out, and here that is all.
	unfit := newEngine(t, engine.Config{Protocol: "rdma", RDMA: rdma.Settings{GIDIndex: new(9)}})
	must(t, unfit.Peer(unfit.Addr(), alice).Write(t.Context(), one(expose(t, unfit, miB).ID(), 0, []byte("a"))))

	guesttest.Unplug(t, 2)
	before := guesttest.Held(t).Ctx
	all := newEngine(t, on())
	if opened := guesttest.Held(t).Ctx - before; opened != 3 {
		t.Errorf("%d devices are open, with three ports up", opened)
	}
	// An engine reaches itself through the NIC when that is forced, and no holder that lacks RDMA.
	must(t, all.Peer(all.Addr(), alice).Write(t.Context(), one(expose(t, all, miB).ID(), 0, []byte("a"))))
	if _, _, err := all.Peer(newEngine(t, engine.Config{}).Addr(), alice).Route(t.Context()); err == nil {
		t.Error("a forced path fell back")
	}
}

func TestAFailedRegistrationIsRolledBackAndNamesTheLimit(t *testing.T) {
	t.Setenv("MC_MAX_MR_SIZE", "1MiB")
	limited := startChild(t, engine.PathRDMA)
	limited.do("limit", 3*miB)
	before := guesttest.Held(t)
	for _, verb := range []string{"register", "hold"} {
		limited.tell(verb, 4*miB)
		if answer := limited.answer(); !strings.Contains(answer, "cannot allocate memory; the locked-memory limit is 3 MiB") {
			t.Errorf("%s gave: %s", verb, answer)
		}
		if after := guesttest.Held(t); after != before {
			t.Errorf("the kernel held %+v and now holds %+v", before, after)
		}
	}
	limited.do("register", 2*miB)
}

func TestNothingLeaksOverAHundredReconnects(t *testing.T) {
	warmUp(t)
	empty := guesttest.Held(t)
	r := newRDMARig(t, on(0), on(1), miB)
	r.peer.Close()
	idle, files := guesttest.Held(t), descriptors(t)
	for i := range 100 {
		r.peer = r.as(transport.Writer{Cluster: 7, Session: uint64(i + 1)})
		must(t, r.peer.Write(t.Context(), r.at(uint64(i), r.local[:100])))
		if i%2 == 0 { // Half are ended by the holder.
			r.holder.Fence(transport.Roster{Cluster: 7, Version: uint64(i + 1), Next: uint64(i + 2)})
		}
		r.peer.Close()
	}
	eventually(t, "the queue pairs are gone", func() bool { return guesttest.Held(t) == idle && descriptors(t) <= files })
	must(t, r.caller.Close())
	must(t, r.holder.Close())
	if after := guesttest.Held(t); after != empty {
		t.Fatalf("the kernel held %+v and now holds %+v", empty, after)
	}
}

func TestASegmentOnHugeTLBFSIsTakenUp(t *testing.T) {
	dir, data := guesttest.HugeTLBFS(t, 2), noise(1, miB)
	first := newKeptRig(t, dir)
	copy(first.segment.Bytes(), data)
	_, err := segment.New(miB, segment.Options{Folder: &segment.Folder{Path: dir}})
	if err == nil || !strings.Contains(err.Error(), "needs room for 4 MiB") {
		t.Errorf("a second segment gave %v", err)
	}
	must(t, errors.Join(first.holder.Close(), first.segment.Close()))
	next := newKeptRig(t, dir)
	for _, path := range []engine.Path{engine.PathRDMA, engine.PathSharedMemory, engine.PathTCP} {
		peer, got := newEngine(t, configFor(path, patience)).Peer(next.holder.Addr(), alice), make([]byte, miB)
		eventually(t, "a read works", func() bool { return peer.Read(t.Context(), next.at(0, got)) == nil })
		if wantBytes(t, "what was read", got, data); peer.LastPath() != path {
			t.Errorf("the path is %s, not %s", peer.LastPath(), path)
		}
	}
}

func TestTheTopologyFileChoosesTheNIC(t *testing.T) {
	caller := on()
	caller.RDMA = rdma.Settings{TopologyFile: filepath.Join(t.TempDir(), "topology.json"), ServiceLevel: 3, StrictOrdering: true}
	must(t, os.WriteFile(caller.RDMA.TopologyFile, []byte(`{"cpu:0": [["rxe2"], ["rxe1"]], "cpu:1": [["rxe2"], ["rxe1"]]}`), 0o600))
	r := newRDMARig(t, on(0), caller, miB)
	before := guesttest.Held(t).QP
	r.peer.Prepare(r.segment.ID())
	eventually(t, "both ports are connected", func() bool { return guesttest.Held(t).QP == before+8 })
	preferred, other := guesttest.Packets(t, 2), guesttest.Packets(t, 1)
	r.roundTrip(t, 0, 0, miB)
	if preferred, other = guesttest.Packets(t, 2)-preferred, guesttest.Packets(t, 1)-other; preferred < miB/packet || other > 10 {
		t.Fatalf("the preferred NIC had %d packets, and the other %d", preferred, other)
	}
}

func TestASegmentLiesOnTheNodesOfItsNICs(t *testing.T) {
	holder := on(0, 2)
	holder.RDMA = rdma.Settings{TopologyFile: filepath.Join(t.TempDir(), "topology.json"), MaxRegionSize: 4 * miB}
	must(t, os.WriteFile(holder.RDMA.TopologyFile, []byte(`{"cpu:0": [["rxe0"], []], "cpu:1": [["rxe2"], []]}`), 0o600))
	r := newRDMARig(t, holder, on(1), 8*miB)
	before := guesttest.Held(t).QP
	r.peer.Prepare(r.segment.ID())
	eventually(t, "both ports are connected", func() bool { return guesttest.Held(t).QP == before+8 })
	var nodes [2]int32
	for half := range nodes {
		const nodeOfPage = 3
		address := unsafe.Pointer(&r.segment.Bytes()[half*4*miB])
		if _, _, errno := syscall.Syscall6(syscall.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&nodes[half])), 0, 0, uintptr(address), nodeOfPage, 0); errno != 0 {
			t.Fatal(errno)
		}
		farther := 2 - 2*int(nodes[half])
		packets := guesttest.Packets(t, farther)
		must(t, r.peer.Write(t.Context(), r.at(uint64(half*4*miB), r.local[:miB])))
		if packets = guesttest.Packets(t, farther) - packets; packets > 10 {
			t.Errorf("%d packets for node %d went through the other node's NIC", packets, nodes[half])
		}
	}
	if nodes[0] == nodes[1] {
		t.Errorf("both halves are on node %d", nodes[0])
	}
}

func TestPrepareConnectsAndAnIdleEngineSleeps(t *testing.T) {
	r := newRDMARig(t, on(0), on(1), miB)
	before := guesttest.Held(t).QP
	r.peer.Prepare(r.segment.ID())
	eventually(t, "the queue pairs exist", func() bool { return guesttest.Held(t).QP == before+4 })
	r.roundTrip(t, 0, 0, kiB)
	// Polling would show as threads that keep running.
	eventually(t, "the process is idle for a while", func() bool {
		used := cpuTicks(t)
		time.Sleep(500 * time.Millisecond)
		return cpuTicks(t) == used
	})
}

func cpuTicks(t *testing.T) string {
	stat, err := os.ReadFile("/proc/self/stat")
	must(t, err)
	return fmt.Sprint(strings.Fields(string(stat))[13:15])
}
