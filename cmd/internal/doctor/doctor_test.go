package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/gpu/driver"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/rdma"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

const mib = 1 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// options checks a host without devices. Without masters it checks nothing else.
func options(t *testing.T, masters ...string) Options {
	return Options{Local: masters == nil, Size: mib, GPUs: []int{}, Root: fstest.MapFS{}, Client: client.Config{
		Masters: masters, Timeout: time.Minute, Logger: storetest.Logger(t), Engine: engine.Config{Protocol: "tcp", StallTimeout: time.Minute}}}
}

// chart has the findings as "level check subject: detail".
type chart struct {
	*testing.T
	lines []string
}

func (c *chart) add(f Finding) {
	if (f.Level == Warn || f.Level == Fail) == (f.Cure == "") {
		c.Errorf("a finding needs a cure exactly if it is bad: %+v", f)
	}
	c.lines = append(c.lines, fmt.Sprintf("%s %s %s: %s", f.Level, f.Check, f.Subject, f.Detail))
}

// has checks for findings that start so, and that no other is a failure.
func (c *chart) has(starts ...string) {
	c.Helper()
	for _, start := range starts {
		if !slices.ContainsFunc(c.lines, func(line string) bool { return strings.HasPrefix(line, start) }) {
			c.Errorf("%q is not among:\n%s", start, strings.Join(c.lines, "\n"))
		}
	}
	for _, line := range c.lines {
		if strings.HasPrefix(line, "fail") && !slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(line, start) }) {
			c.Error(line)
		}
	}
}

func examine(t *testing.T, o Options) *chart {
	c := &chart{T: t}
	Run(t.Context(), o, c.add)
	return c
}

func startMaster(t *testing.T) string {
	config := storetest.MasterConfig(t)
	config.LeaseTTL, config.ClientTTL = time.Hour, time.Hour
	return storetest.Master(t, config).Addr()
}

func poolOf(t *testing.T, master string) *wire.PoolStatus {
	link := (&doctor{Options: options(t, master)}).link()
	defer link.Close()
	pool, err := link.Pool(t.Context())
	must(t, err)
	return pool
}

func TestALivePoolIsLeftAsItWas(t *testing.T) {
	for values, way := range map[int]string{4: "write", 31: "read"} {
		master := startMaster(t)
		holder := storetest.Client(t, client.Config{SegmentSize: 2 * mib}, master)
		const length = 64 << 10
		for i := range values {
			must(t, holder.Put(t.Context(), fmt.Sprint(i), storetest.Value(i, length+i)))
		}
		examine(t, options(t, master)).has("ok master "+master, "ok holder "+holder.Name()+": path shm, because the holder is on this host",
			"ok pattern own, host", "ok pattern shm, host", "ok pattern tcp, host",
			"ok pattern shm to "+holder.Name()+": "+way, "ok pattern tcp to "+holder.Name()+": "+way)

		if pool := poolOf(t, master); pool.Keys != uint64(values) || pool.Evictions != 0 || pool.Sessions != 1 || len(pool.Segments) != 1 {
			t.Errorf("a pool of %d values is now %v", values, pool)
		}
		must(t, holder.Remove(t.Context(), "0", client.RemoveOptions{})) // It has no lease.
		for i := 1; i < values; i++ {
			if got, err := holder.Get(t.Context(), fmt.Sprint(i)); err != nil || !bytes.Equal(got, storetest.Value(i, length+i)) {
				t.Errorf("value %d has changed: %v", i, err)
			}
		}
	}
}

func TestAHolderThatCannotBeReached(t *testing.T) {
	master, port := startMaster(t), proctest.Port(t)
	advertised := fmt.Sprint("127.0.0.1:", port)
	storetest.Client(t, client.Config{SegmentSize: mib, Engine: engine.Config{Host: advertised, Bind: "127.0.0.2"}}, master)
	examine(t, options(t, master)).has("fail holder " + advertised + ": its advertised address cannot be reached")
}

func TestAMasterThatCannotBeReached(t *testing.T) {
	o := options(t, fmt.Sprint("127.0.0.1:", proctest.Port(t)))
	o.Client.Timeout = 50 * time.Millisecond
	examine(t, o).has("fail master : no master answers", "ok pattern tcp")
}

// meddled starts a holder that listens on 127.0.0.2 and advertises 127.0.0.1, where a proxy judges its traffic.
func meddled(t *testing.T, master string, judge func(storetest.Chunk) storetest.Verdict) *client.Client {
	var proxy *storetest.Proxy
	proxy = storetest.NewProxy(t, func() string { return strings.Replace(proxy.Addr(), "127.0.0.1", "127.0.0.2", 1) })
	proxy.Filter(judge)
	return storetest.Client(t, client.Config{SegmentSize: 2 * mib, Engine: engine.Config{Host: proxy.Addr(), Bind: "127.0.0.2"}}, master)
}

func TestANetworkThatChangesBytes(t *testing.T) {
	for _, full := range []bool{false, true} {
		master := startMaster(t)
		// The two reads over TCP that vouch for a full holder's bytes must agree, so the fault goes by content.
		holder := meddled(t, master, func(chunk storetest.Chunk) storetest.Verdict {
			for i := 0; chunk.Reply && len(chunk.Data) > 1000 && i < len(chunk.Data); i++ {
				if i > 100 && !full || chunk.Data[i] == 0xAA && full {
					chunk.Data[i] ^= 1
				}
			}
			return storetest.Pass
		})
		if full {
			must(t, holder.Put(t.Context(), "k", bytes.Repeat([]byte{0xAA}, 2*mib-4096)))
		}
		examine(t, options(t, master)).has("fail pattern shm to "+holder.Name()+": WRONG BYTES", "fail pattern tcp to "+holder.Name()+": WRONG BYTES")
	}
}

func TestAnInterruptLeavesNothingBehind(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	master := startMaster(t)
	meddled(t, master, func(chunk storetest.Chunk) storetest.Verdict {
		if chunk.Reply && len(chunk.Data) > 1000 { // The pattern is stored, and is being read.
			interrupt()
		}
		return storetest.Pass
	})
	c := &chart{T: t}
	Run(ctx, options(t, master), c.add)
	if c.has("ok holder"); ctx.Err() == nil {
		t.Error("the pattern was never read")
	}
	if pool := poolOf(t, master); pool.Keys != 0 || pool.Sessions != 1 {
		t.Errorf("the pool is %v", pool)
	}
}

// bent is a path that takes each byte to another offset, in both directions.
type bent struct {
	memory      []byte
	write, read func(offset uint64) uint64
}

func (b bent) Write(_ context.Context, ranges []transport.Range) error {
	for _, r := range ranges {
		for i, c := range r.Local {
			b.memory[b.write(r.Offset+uint64(i))] = c
		}
	}
	return nil
}

func (b bent) Read(_ context.Context, ranges []transport.Range) error {
	for _, r := range ranges {
		for i := range r.Local {
			r.Local[i] = b.memory[b.read(r.Offset+uint64(i))]
		}
	}
	return nil
}

func TestThePatternShowsBytesInTheWrongPlace(t *testing.T) {
	memory, err := segment.New(mib, segment.Options{})
	must(t, err)
	defer memory.Close()
	straight := func(offset uint64) uint64 { return offset }
	shifted := func(offset uint64) uint64 { return offset + 8 }
	wrapped := func(offset uint64) uint64 { return offset % (32 << 10) }
	for name, path := range map[string]bent{"straight": {nil, straight, straight}, "shifted both ways": {nil, shifted, shifted},
		"wrapped writes": {nil, wrapped, straight}, "wrapped reads": {nil, straight, wrapped}} {
		path.memory = memory.Bytes()
		err := roundTrip(t.Context(), path, memory, buffer{bytes: make([]byte, 64<<10)}, make([]byte, mib), &rates{})
		if errors.Is(err, errWrongBytes) == (name == "straight") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBlocksThatChangeMeanwhileAreLeftOut(t *testing.T) {
	before := storetest.Value(1, 2*block+1)
	got, after := bytes.Clone(before), bytes.Clone(before)
	got[0], after[1] = ^got[0], ^after[1]
	if steady := keepSteady(got, before, after); steady != block+1 || !bytes.Equal(got, before) {
		t.Errorf("%d bytes count as steady, and the rest is %v", steady, compare("", got, before))
	}
}

type noDriver struct{ driver.Driver }

func (noDriver) Active() bool                    { return false }
func (noDriver) Open(int) (driver.Device, error) { return nil, errors.New("no libcuda") }

func TestGPUs(t *testing.T) {
	o := options(t)
	o.GPUs = nil
	restore := gpu.Use(noDriver{})
	examine(t, o).has("skip gpu : this host has no NVIDIA or AMD GPU")
	for _, node := range []string{"dev/nvidia0", "dev/kfd"} {
		o.Root = fstest.MapFS{node: {}}
		examine(t, o).has("fail gpu GPU 0: no libcuda")
	}
	restore()

	g := gputest.Install(t)
	o.GPUs = []int{0, 1}
	examine(t, o).has("ok gpu GPU 1", "ok dma-buf GPU 0", "ok pattern own, GPU 0", "ok pattern shm, GPU 1", "ok pattern tcp, GPU 1")
	if counts := g.Counts(); counts.Copies == 0 || counts.Pinned != 0 {
		t.Errorf("afterwards the driver has %+v", counts)
	}
	g.FailCopies(true)
	o.GPUs = []int{0}
	examine(t, o).has("ok pattern tcp, host", "fail pattern own, GPU 0", "fail pattern shm, GPU 0", "fail pattern tcp, GPU 0")
}

func TestFindingsOnHostsOfOtherKinds(t *testing.T) {
	good := rdma.PortReport{Device: "nic", Number: 1, Active: true, MTU: 4096, GID: netip.MustParseAddr("192.0.2.1"), Routable: true,
		RegionSize: 2 << 30, Regions: 1 << 20}
	port := func(change func(*rdma.PortReport)) func(*doctor) {
		return func(d *doctor) {
			p := good
			change(&p)
			d.checkPorts([]rdma.PortReport{p, {Device: "other", Active: true, GID: good.GID}})
		}
	}
	files := func(check func(*doctor), pairs ...string) func(*doctor) {
		return func(d *doctor) {
			root := fstest.MapFS{}
			for pair := range slices.Chunk(pairs, 2) {
				root[pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
			}
			d.Root, d.nics = root, []string{"a", "b"}
			check(d)
		}
	}
	const limits, limited, capable = "proc/self/limits", "Max locked memory  8388608  8388608  bytes\n", "CapEff:\t0000000000004000\n"
	locked, pages := (*doctor).checkLockedMemory, (*doctor).checkTransparentPages
	for want, check := range map[string]func(*doctor){
		"ok regions nic":                          port(func(*rdma.PortReport) {}),
		"warn rdma nic:1: the port is d":          port(func(p *rdma.PortReport) { p.Active = false }),
		"fail rdma nic: denied":                   port(func(p *rdma.PortReport) { p.Err = errors.New("denied") }),
		"fail gid nic:1":                          port(func(p *rdma.PortReport) { p.GID = netip.Addr{} }),
		"warn gid nic:1":                          port(func(p *rdma.PortReport) { p.Routable = false }),
		"warn mtu nic:1: 1024":                    port(func(p *rdma.PortReport) { p.MTU = 1024 }),
		"warn regions nic: this NIC takes":        port(func(p *rdma.PortReport) { p.NeedsHugePages = true }),
		"warn rdma nic: it is left out: slow":     port(func(p *rdma.PortReport) { p.LeftOut = errors.New("slow") }),
		"warn regions nic":                        port(func(p *rdma.PortReport) { p.RegionSize = 4096 }),
		"fail rdma : no port":                     func(d *doctor) { d.checkPorts([]rdma.PortReport{{Device: "nic"}}) },
		"warn rdma : this host has RDMA":          files((*doctor).checkRDMA, "sys/class/infiniband/nic", ""),
		"ok memlock : locked memory is unlimited": files(locked, limits, "Max locked memory  unlimited  unlimited  bytes\n"),
		"ok memlock : CAP_IPC_LOCK":               files(locked, limits, limited, "proc/self/status", capable, "proc/self/uid_map", "0 0 4294967295\n"),
		"warn memlock : locked memory is limited to 8 MiB, and counts once for each of 2 devices, so no more than 4 MiB": files(
			locked, limits, limited, "proc/self/status", capable, "proc/self/uid_map", "0 1000 1\n"),
		"ok hugepages : segments get transparent": files(pages, "proc/self/smaps_rollup", "ShmemPmdMapped:     2048 kB\n"),
		"fail address localhost:1":                func(d *doctor) { d.checkAddress(&wire.Segment{Address: "localhost:1", Host: "another"}, nil) },
	} {
		c := &chart{T: t}
		check(&doctor{Options: options(t), report: c.add})
		c.has(want)
	}
}
