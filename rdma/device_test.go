package rdma

import (
	"fmt"
	"math/bits"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/gpu/driver"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/internal/verbs/verbstest"
	"github.com/mooncake/mooncake/transport"
)

// gpuNIC is a verbstest.Device that may reach GPU memory in either way. Its dma-buf
// regions wrap as those of older mlx5 drivers do.
type gpuNIC struct {
	*verbstest.Device
	gpu                *gputest.GPU
	dmaBuf, peerMemory bool
	ways               map[string]int // regions of GPU memory, by how they were registered
}

func (n *gpuNIC) Register(address, length uint64, remote bool) (verbs.Region, error) {
	if _, onGPU := n.gpu.Locate(uintptr(address)); onGPU {
		if !n.peerMemory {
			return verbs.Region{}, unix.EFAULT
		}
		n.note("peermem")
	}
	return n.Device.Register(address, length, remote)
}

func (n *gpuNIC) RegisterDMABuf(fd int, offset, address, length uint64, remote bool) (verbs.Region, error) {
	exported := n.gpu.Exported(fd)
	if !n.dmaBuf || uint64(exported.Start)+offset != address || address+length > uint64(exported.End) {
		return verbs.Region{}, unix.EINVAL
	}
	n.note("dma-buf")
	return n.Device.Register(address, length, remote)
}

var noting sync.Mutex

func (n *gpuNIC) note(way string) {
	noting.Lock()
	defer noting.Unlock()
	n.ways[way]++
}

// reaches returns the address that the NIC really uses for work.
func (n *gpuNIC) reaches(w verbs.Work) uint64 {
	base, offset := n.Held(w.LocalKey)[0], w.Local-n.Held(w.LocalKey)[0]
	if power := bits.TrailingZeros64(base); power >= 32 {
		offset %= 1 << power
	}
	return base + offset
}

func newGPUFabric(t *testing.T, nic *gpuNIC, settings Settings) (*Fabric, *gpu.Device) {
	nic.Device, nic.gpu, nic.ways = verbstest.NewDevice(1<<40, 100), gputest.Install(t), map[string]int{}
	device, err := gpu.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	return fabricWith(t, settings, nic), device
}

func TestTheWayToRegisterIsChosenAtRunTime(t *testing.T) {
	for _, c := range []struct {
		nic        gpuNIC
		peerMemory *bool
		want       string
	}{
		{gpuNIC{dmaBuf: true, peerMemory: true}, nil, "map[dma-buf:1]"},
		{gpuNIC{peerMemory: true}, nil, "map[peermem:1]"},
		{gpuNIC{}, nil, "map[]"},
		{gpuNIC{dmaBuf: true, peerMemory: true}, new(true), "map[peermem:1]"},
		{gpuNIC{peerMemory: true}, new(false), "map[]"},
	} {
		f, device := newGPUFabric(t, &c.nic, Settings{PeerMemory: c.peerMemory})
		memory, _ := c.nic.gpu.Alloc(t, 0, mib)
		memory = memory[123 : mib-5]
		before, _ := os.ReadDir("/proc/self/fd")
		err := f.RegisterDevice(memory, device)
		after, _ := os.ReadDir("/proc/self/fd")
		direct := f.local.Load().cover(addressOf(memory), uint64(len(memory)))
		if got := fmt.Sprint(c.nic.ways); err != nil || got != c.want || direct == (got == "map[]") || f.warnedOfStaging.Load() == direct {
			t.Errorf("registered %s, want %s; direct is %v; %v", got, c.want, direct, err)
		}
		if len(after) != len(before) {
			t.Errorf("%d descriptors are left open", len(after)-len(before))
		}
	}
}

func TestLargeAlignedRangesDoNotWrap(t *testing.T) {
	const size = 12 * gib
	for _, power := range []int{31, 32, 33} {
		nic := &gpuNIC{dmaBuf: true}
		f, device := newGPUFabric(t, nic, Settings{MaxRegionSize: 1 << 40})
		space, _ := nic.gpu.Alloc(t, 0, size+16*gib)
		// The base is a multiple of this power of two, and of no higher one.
		memory := space[(1<<power-addressOf(space))%(2<<power):][:size]
		if err := f.RegisterDevice(memory, device); err != nil || nic.ways["dma-buf"] != 6 {
			t.Fatalf("registered %v: %v", nic.ways, err)
		}
		misplaced := func(local regions) (n int) {
			p := planner{span: transport.SpanOf([]transport.Range{{Local: memory}}), local: local, maxMessage: gib,
				remote: map[transport.RegionID]regions{0: {{Length: size, Keys: []uint32{0}}}}}
			for chain := make([]verbs.Work, 0, 1); p.more(); {
				if w := p.next(chain)[0]; nic.reaches(w) != addressOf(memory)+w.Remote {
					n++
				}
			}
			return n
		}
		if n := misplaced(*f.local.Load()); n > 0 {
			t.Errorf("at 2^%d, %d pieces land at the wrong offset", power, n)
		}

		var whole verbs.Region
		must(t, throughDMABuf(device, false)(addressOf(memory), size, func(with enrol) (err error) {
			whole, err = with(nic)
			return err
		}))
		one := regions{{Start: addressOf(memory), Address: addressOf(memory), Length: size, Keys: []uint32{whole.Key}}}
		if wraps := misplaced(one) > 0; wraps != (power >= 32) {
			t.Errorf("at 2^%d, the double wraps a single region: %v", power, wraps)
		}
		whole.Close()
	}
}

// exportCounter counts the dma-bufs that a GPU exports.
type exportCounter struct {
	driver.Device
	exports atomic.Int64
}

func (c *exportCounter) Export(address, length uintptr) (int, uint64, error) {
	c.exports.Add(1)
	return c.Device.Export(address, length)
}

func TestAllNICsShareOneExportOfARegion(t *testing.T) {
	double := gputest.Install(t)
	var nics []fake
	for range 8 {
		nics = append(nics, &gpuNIC{Device: verbstest.NewDevice(mib, 100), gpu: double, dmaBuf: true, ways: map[string]int{}})
	}
	device, err := gpu.Open(0)
	must(t, err)
	counter := &exportCounter{Device: device.Device}
	device.Device = counter
	memory, _ := double.Alloc(t, 0, 3*mib)
	must(t, fabricWith(t, Settings{}, nics...).RegisterDevice(memory, device))
	for _, nic := range nics {
		if imports := nic.(*gpuNIC).ways["dma-buf"]; imports != 3 || counter.exports.Load() != 3 {
			t.Fatalf("three regions took %d exports, and %d imports into a NIC", counter.exports.Load(), imports)
		}
	}
}
