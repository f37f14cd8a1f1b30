package rdma

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/mooncake/mooncake/rdma/internal/verbs"
)

// fakeSwitch joins the queue pairs of fakeNICs in this process.
type fakeSwitch struct {
	mu         sync.Mutex
	lastNumber uint32
	queuePairs map[uint32]*fakeQueuePair // those that are not closed
}

func (s *fakeSwitch) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queuePairs)
}

// fakeNIC is a fakeDevice with queue pairs. They copy at once, and the memory
// must be off Go's heap. A test sets the hooks before it connects anything.
type fakeNIC struct {
	*fakeDevice
	name    string
	network *fakeSwitch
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
	return n
}

func (n *fakeNIC) Name() string { return n.name }

func (n *fakeNIC) Port(number int) (verbs.Port, error) {
	port, err := n.fakeDevice.Port(number)
	port.MaxMessage = gib
	return port, err
}

func (n *fakeNIC) Register(address, length uint64, remote bool) (verbs.Region, error) {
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
func (n *fakeNIC) NewTarget(int, bool) (verbs.QueuePair, error)   { return n.newQueuePair(), nil }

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
	completed int
}

func (q *fakeQueuePair) Number() uint32 { return q.number }

func (q *fakeQueuePair) Connect(path verbs.Path) error {
	q.nic.connects.Add(1)
	if err := q.nic.onConnect(); err != nil {
		return err
	}
	s := q.nic.network
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queuePairs[q.number] == nil {
		panic("a queue pair was destroyed while it was being connected")
	}
	q.peer = path.RemoteNumber
	return nil
}

func (q *fakeQueuePair) Post(chain []verbs.Work, write bool) error {
	if err := q.nic.onPost(); err != nil {
		return err
	}
	s := q.nic.network
	s.mu.Lock()
	defer s.mu.Unlock()
	if peer := s.queuePairs[q.peer]; peer == nil || peer.peer != q.number {
		return errors.New("the other end is not connected")
	}
	for _, w := range chain {
		to, from := w.Local, w.Remote
		if write {
			to, from = from, to
		}
		copy(unsafe.Slice((*byte)(unsafe.Add(nil, to)), w.Length), unsafe.Slice((*byte)(unsafe.Add(nil, from)), w.Length))
	}
	q.completed++
	return nil
}

func (q *fakeQueuePair) Await(time.Duration) (chains int, _ error) {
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
