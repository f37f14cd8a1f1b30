package rdma

import (
	"bytes"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/rdma/internal/verbs"
)

// fakeSwitch joins the queue pairs of fakeNICs in this process.
type fakeSwitch struct {
	mu         sync.Mutex
	lastNumber uint32
	queuePairs map[uint32]*fakeQueuePair // those that are not closed
}

func newSwitch(t *testing.T) *fakeSwitch {
	s := &fakeSwitch{queuePairs: map[uint32]*fakeQueuePair{}}
	t.Cleanup(func() {
		if n := s.count(); n > 0 {
			t.Errorf("%d queue pairs outlive the fabrics", n)
		}
	})
	return s
}

// openNICs returns a fabric, and what it logs.
func openNICs(t *testing.T, named bool, settings Settings, nics ...*fakeNIC) (*Fabric, *bytes.Buffer, error) {
	var devices []verbs.Device
	for _, nic := range nics {
		devices = append(devices, nic)
	}
	log := &bytes.Buffer{}
	f, err := newFabric(devices, named, settings, nil, slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() {
		if err == nil {
			f.Close()
		}
		for _, nic := range nics {
			if n := nic.regionsHeld(); n != 0 {
				t.Errorf("%d regions of %s outlive the fabric", n, nic.name)
			}
			select {
			case <-nic.closed:
			default:
				t.Errorf("%s is left open", nic.name)
			}
		}
	})
	return f, log, err
}

func (s *fakeSwitch) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queuePairs)
}

// fakeNIC is a fakeDevice with queue pairs. They copy at once, and the memory must be off Go's heap.
// They take a chain's requests in reverse, which is the worst that relaxed ordering allows.
// A test sets the fields before it connects anything.
type fakeNIC struct {
	*fakeDevice
	name    string
	network *fakeSwitch
	port    verbs.Port
	noRC    bool
	// budget, if not 0, is the most that may be registered in all, with this NIC and its partner.
	budget  uint64
	partner *fakeNIC
	// unanswered has the peers' addresses that give no ARP answer.
	unanswered []netip.Addr
	// dropping makes it lose all packets of its work.
	dropping atomic.Bool
	// onConnect runs where ibv_modify_qp would block, onDestroy where ibv_destroy_qp would, and onDeregister
	// where ibv_dereg_mr would. onPost can fail a chain.
	onConnect    func() error
	onDestroy    func()
	onDeregister func()
	onPost       func() error
	connects     atomic.Int64 // that have begun
}

func (s *fakeSwitch) newNIC(name string) *fakeNIC {
	n := &fakeNIC{fakeDevice: newFakeDevice(gib, 100), name: name, network: s,
		onConnect: func() error { return nil }, onDestroy: func() {}, onDeregister: func() {}, onPost: func() error { return nil }}
	n.limits.QueuePairs, n.limits.Depth, n.limits.ReadsIn, n.limits.ReadsOut = 1000, 256, 16, 16
	n.port, _ = n.fakeDevice.Port(1)
	n.port.MaxMessage = gib
	return n
}

func (n *fakeNIC) Name() string { return n.name }

func (n *fakeNIC) Port(int) (verbs.Port, error) { return n.port, nil }

func (n *fakeNIC) bytesHeld() (total uint64) {
	if n == nil {
		return 0
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, held := range n.held {
		total += held[1]
	}
	return total
}

func (n *fakeNIC) Register(address, length uint64, remote bool) (verbs.Region, error) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	if n.budget != 0 && length+n.bytesHeld()+n.partner.bytesHeld() > n.budget {
		return verbs.Region{}, unix.ENOMEM
	}
	region, err := n.fakeDevice.Register(address, length, remote)
	if deregister := region.Close; err == nil {
		region.Close = func() {
			n.onDeregister()
			deregister()
		}
	}
	return region, err
}

func (n *fakeNIC) NewInitiator(int, int) (verbs.Initiator, error) { return n.newQueuePair(), nil }

func (n *fakeNIC) NewTarget(int, bool) (verbs.QueuePair, error) {
	if n.noRC {
		return nil, unix.EOPNOTSUPP
	}
	return n.newQueuePair(), nil
}

// covers reports whether a key allows access to a range.
func (n *fakeNIC) covers(key uint32, address uint64, length uint32) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	held := n.held[key]
	return address >= held[0] && address+uint64(length) <= held[0]+held[1]
}

func (n *fakeNIC) newQueuePair() *fakeQueuePair {
	s := n.network
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastNumber++
	q := &fakeQueuePair{nic: n, number: s.lastNumber}
	s.queuePairs[q.number] = q
	return q
}

type fakeQueuePair struct {
	nic       *fakeNIC
	number    uint32
	peer      uint32 // 0 until it is connected; guarded by fakeSwitch.mu
	path      verbs.Path
	moved     int // bytes; guarded by fakeSwitch.mu
	completed int
}

func (q *fakeQueuePair) Number() uint32 { return q.number }

func (q *fakeQueuePair) Connect(path verbs.Path) error {
	q.nic.connects.Add(1)
	if err := q.nic.onConnect(); err != nil {
		return err
	}
	if q.nic.port.NeedsGlobal && !path.Global || path.ReadsOut > q.nic.limits.ReadsOut || path.ReadsIn > q.nic.limits.ReadsIn {
		return unix.EINVAL
	}
	if slices.Contains(q.nic.unanswered, path.RemoteGID) {
		time.Sleep(time.Second)
		return unix.ETIMEDOUT
	}
	s := q.nic.network
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queuePairs[q.number] == nil {
		panic("a queue pair was destroyed while it was being connected")
	}
	q.peer, q.path = path.RemoteNumber, path
	return nil
}

func (q *fakeQueuePair) Post(chain []verbs.Work, write bool) error {
	if err := q.nic.onPost(); err != nil || q.nic.dropping.Load() {
		return err
	}
	s := q.nic.network
	s.mu.Lock()
	defer s.mu.Unlock()
	peer := s.queuePairs[q.peer]
	if peer == nil || peer.peer != q.number {
		return errors.New("the other end is not connected")
	}
	if q.path.RemoteGID != peer.nic.port.GIDs[peer.path.GIDIndex].Value || q.path.Global != peer.path.Global {
		return errors.New("the two ends' paths differ")
	}
	for _, w := range slices.Backward(chain) {
		if !q.nic.covers(w.LocalKey, w.Local, w.Length) || !peer.nic.covers(w.RemoteKey, w.Remote, w.Length) || w.Length > q.nic.port.MaxMessage {
			return errors.New("access error")
		}
		q.moved += int(w.Length)
		to, from := w.Local, w.Remote
		if write {
			to, from = from, to
		}
		copy(unsafe.Slice((*byte)(unsafe.Add(nil, to)), w.Length), unsafe.Slice((*byte)(unsafe.Add(nil, from)), w.Length))
	}
	q.completed++
	return nil
}

func (q *fakeQueuePair) Await(timeout time.Duration) (chains int, _ error) {
	if q.completed == 0 {
		time.Sleep(timeout)
	}
	chains, q.completed = q.completed, 0
	return chains, nil
}

func (q *fakeQueuePair) Close() {
	q.nic.onDestroy()
	s := q.nic.network
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.queuePairs, q.number)
}
