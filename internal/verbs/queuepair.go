package verbs

// #cgo noescape mc_post
// #cgo nocallback mc_post
// #cgo nocallback mc_poll
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"syscall"
	"time"
	"unsafe"
)

const (
	// spin is how long Await polls before it sleeps. A small transfer ends within it.
	spin = 50 * time.Microsecond
	// flushWait bounds the wait for flushed work; destroying the queue pair ends the rest.
	flushWait = 100 * time.Millisecond
	// ackUnit times a power of two is the NIC's acknowledgement timeout.
	ackUnit = 4096 * time.Nanosecond
)

// Work and MaxChain must match their twins in C.
var (
	_ [unsafe.Sizeof(Work{})]byte = [C.sizeof_struct_mc_work]byte{}
	_ [MaxChain]byte              = [C.MC_MAX_CHAIN]byte{}
)

type queuePair struct {
	c           *C.struct_mc_queue_pair // nil once closed
	number      uint32
	completions *os.File // nil for a target
	open        int      // chains that have not completed
}

func (d *device) create(port, depth int, writable bool) (*queuePair, error) {
	var number C.uint32_t
	c, err := C.mc_create(d.c, C.int(port), C.int(depth), C.bool(writable), &number)
	if c == nil {
		return nil, fmt.Errorf("create a queue pair on %s: %w; check ulimit -l and -n", d.name, err)
	}
	return &queuePair{c: c, number: uint32(number)}, nil
}

func (d *device) NewTarget(port int, writable bool) (QueuePair, error) {
	q, err := d.create(port, 0, writable)
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (d *device) NewInitiator(port, depth int) (Initiator, error) {
	q, err := d.create(port, depth, false)
	if err != nil {
		return nil, err
	}
	if q.completions, err = watch(C.mc_completion_fd(q.c)); err != nil {
		q.Close()
		return nil, err
	}
	return q, nil
}

// nullInitiator takes work and drops it, so that a benchmark can time Post alone.
func nullInitiator() Initiator { return &queuePair{c: C.mc_null_queue_pair()} }

func (q *queuePair) Number() uint32 { return q.number }

func (q *queuePair) Connect(path Path) error {
	raw := C.struct_mc_path{
		global: C.bool(path.Global), remote_lid: C.uint16_t(path.RemoteLID), remote_number: C.uint32_t(path.RemoteNumber),
		psn: C.uint32_t(path.PSN), remote_psn: C.uint32_t(path.RemotePSN), gid_index: C.int(path.GIDIndex),
		mtu: C.int(path.MTU), reads_out: C.int(path.ReadsOut), reads_in: C.int(path.ReadsIn),
		traffic_class: C.int(path.TrafficClass), service_level: C.int(path.ServiceLevel),
		// The exponent 0 would mean "wait forever".
		timeout_exponent: C.int(max(1, bits.Len64(uint64(path.AckTimeout/ackUnit))-1)),
	}
	*(*[16]byte)(unsafe.Pointer(&raw.remote_gid)) = path.RemoteGID.As16()
	if errno := C.mc_connect(q.c, &raw); errno != 0 {
		return fmt.Errorf("connect a queue pair to %s: %w; check the route to that address, or set MC_GID_INDEX",
			path.RemoteGID.Unmap(), syscall.Errno(errno))
	}
	return nil
}

func (q *queuePair) Post(chain []Work, write bool) error {
	errno := C.mc_post(q.c, (*C.struct_mc_work)(unsafe.Pointer(unsafe.SliceData(chain))), C.int(len(chain)), C.bool(write))
	if errno != 0 {
		return fmt.Errorf("post work: %w", syscall.Errno(errno))
	}
	q.open++
	return nil
}

func (q *queuePair) poll() (int, error) {
	polled := C.mc_poll(q.c)
	q.open -= int(polled.chains)
	if polled.status != 0 {
		return int(polled.chains), fmt.Errorf("the NIC reports %q", C.GoString(C.mc_status_text(polled.status)))
	}
	return int(polled.chains), nil
}

func (q *queuePair) Await(timeout time.Duration) (chains int, err error) {
	for start := time.Now(); time.Since(start) < spin; {
		if chains, err = q.poll(); chains > 0 || err != nil {
			return chains, err
		}
	}
	_ = q.completions.SetReadDeadline(time.Now().Add(timeout))
	waitErr := untilReady(q.completions, func() bool {
		// Arming comes first: a completion that arrives before it raises no event.
		if errno := C.mc_arm(q.c); errno != 0 {
			err = fmt.Errorf("arm a completion queue: %w", syscall.Errno(errno))
		} else {
			chains, err = q.poll()
		}
		return chains > 0 || err != nil
	})
	if errors.Is(waitErr, os.ErrDeadlineExceeded) {
		return q.poll()
	}
	return chains, errors.Join(err, waitErr)
}

func (q *queuePair) Close() {
	if q.c == nil {
		return
	}
	C.mc_flush(q.c)
	for start := time.Now(); q.open > 0 && time.Since(start) < flushWait; {
		_, _ = q.Await(flushWait / 10)
	}
	if q.completions != nil {
		_ = q.completions.Close()
	}
	C.mc_destroy(q.c)
	q.c = nil
}
