package verbs

// #cgo LDFLAGS: -ldl
// #cgo noverbs CFLAGS: -DMOONCAKE_WITHOUT_VERBS
// #include <stdlib.h>
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const maxDevices = 256

var load = sync.OnceValue(func() error {
	if !C.mc_built() {
		return ErrNotBuilt
	}
	if why := C.mc_load(); why != nil {
		return fmt.Errorf("%s; install a current libibverbs1 and ibverbs-providers (or rdma-core)", C.GoString(why))
	}
	return nil
})

func (libibverbs) List() (names []string, err error) {
	if err := load(); err != nil {
		return nil, err
	}
	var raw [maxDevices][C.MC_NAME_SIZE]C.char
	n := C.mc_list(&raw[0], maxDevices)
	// ENOSYS is a kernel without RDMA, which is no different from one without devices.
	if n < 0 && syscall.Errno(-n) != unix.ENOSYS {
		return nil, fmt.Errorf("list the RDMA devices: %w", syscall.Errno(-n))
	}
	for i := range n {
		names = append(names, C.GoString(&raw[i][0]))
	}
	return names, nil
}

type device struct {
	name   string
	limits Limits
	c      *C.struct_mc_device
	events *os.File
}

func (libibverbs) Open(name string, options Options) (Device, error) {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	var limits C.struct_mc_limits
	c, err := C.mc_open(text, C.bool(options.RelaxedOrdering), C.int(options.PartitionKeyIndex), &limits)
	if c == nil {
		return nil, fmt.Errorf("open %s: %w; check the permissions of /dev/infiniband, and ulimit -l", name, err)
	}
	d := &device{name: name, c: c, limits: Limits{
		Vendor: uint32(limits.vendor), Ports: int(limits.ports), RegionSize: uint64(limits.region_size), Regions: int(limits.regions),
		QueuePairs: int(limits.queue_pairs), Depth: int(limits.depth),
		ReadsOut: int(limits.reads_out), ReadsIn: int(limits.reads_in),
	}}
	if d.events, err = watch(C.mc_event_fd(c)); err != nil {
		C.mc_close(c)
		return nil, err
	}
	return d, nil
}

// watch puts a copy of a non-blocking descriptor in Go's poller, so that waiting
// for it takes no thread.
func watch(fd C.int) (*os.File, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("watch an RDMA descriptor: %w; if descriptors ran out, raise ulimit -n", err)
	}
	return os.NewFile(uintptr(copied), "verbs"), nil
}

// untilReady calls ready now and each time the file becomes readable, until it returns true.
func untilReady(file *os.File, ready func() bool) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(uintptr) bool { return ready() })
}

func (d *device) Name() string   { return d.name }
func (d *device) Limits() Limits { return d.limits }

func (d *device) Close() {
	_ = d.events.Close() // This waits for NextEvent to leave the device.
	C.mc_close(d.c)
}

func (d *device) NextEvent() error {
	var event C.enum_mc_event
	err := untilReady(d.events, func() bool {
		for event = C.mc_take_event(d.c); event == C.MC_EVENT_OTHER; {
			event = C.mc_take_event(d.c)
		}
		return event != C.MC_EVENT_NONE
	})
	if err == nil && event == C.MC_EVENT_FATAL {
		return errors.New("the device reported a fatal error")
	}
	return err
}

func (d *device) Port(number int) (Port, error) {
	var raw C.struct_mc_port
	if errno := C.mc_query_port(d.c, C.int(number), &raw); errno != 0 {
		return Port{}, fmt.Errorf("query port %d of %s: %w", number, d.name, syscall.Errno(errno))
	}
	port := Port{Active: bool(raw.active), LID: uint16(raw.lid), MTU: int(raw.mtu), MaxMessage: uint32(raw.max_message),
		NeedsGlobal: bool(raw.needs_global), Gbps: rateOf(d.name, number)}
	gids := make([]C.struct_mc_gid, max(1, int(raw.gid_table_size)*d.limits.Ports))
	n := C.mc_query_gids(d.c, &gids[0], C.int(len(gids)))
	if n < 0 {
		return Port{}, fmt.Errorf("query the GIDs of %s: %w", d.name, syscall.Errno(-n))
	}
	for _, gid := range gids[:n] {
		if int(gid.port) == number {
			value := netip.AddrFrom16(*(*[16]byte)(unsafe.Pointer(&gid.value)))
			subnet, bonded := interfaceOf(int(gid.ifindex), value)
			port.GIDs = append(port.GIDs, GID{Index: int(gid.index), Value: value, Type: GIDType(gid.kind), Subnet: subnet})
			port.Bonded = port.Bonded || bonded
		}
	}
	return port, nil
}

func (d *device) Register(address, length uint64, remote bool) (Region, error) {
	var key C.uint32_t
	region, err := C.mc_register(d.c, C.uint64_t(address), C.uint64_t(length), C.bool(remote), &key)
	return newRegion(region, key, err)
}

func (d *device) RegisterDMABuf(fd int, offset, address, length uint64, remote bool) (Region, error) {
	var key C.uint32_t
	region, err := C.mc_register_dma_buf(d.c, C.int(fd), C.uint64_t(offset), C.uint64_t(address), C.uint64_t(length), C.bool(remote), &key)
	return newRegion(region, key, err)
}

func newRegion(region unsafe.Pointer, key C.uint32_t, err error) (Region, error) {
	if region == nil {
		return Region{}, err
	}
	return Region{Key: uint32(key), LocalKey: uint32(C.mc_local_key(region)), Close: func() { C.mc_deregister(region) }}, nil
}
