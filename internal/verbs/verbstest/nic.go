package verbstest

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/verbs"
)

// Switch joins the queue pairs of NICs in this process.
type Switch struct {
	mu         sync.Mutex
	lastNumber uint32
	queuePairs map[uint32]*QueuePair // those that are not closed
}

// NewSwitch returns one that fails the test if a queue pair outlives it.
func NewSwitch(t *testing.T) *Switch {
	s := &Switch{queuePairs: map[uint32]*QueuePair{}}
	t.Cleanup(func() {
		if n := s.Count(); n > 0 {
			t.Errorf("%d queue pairs outlive the fabrics", n)
		}
	})
	return s
}

// Count returns how many queue pairs are not closed.
func (s *Switch) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queuePairs)
}

// NIC is a Device with queue pairs. They copy at once.
// They take a chain's requests in reverse, which is the worst that relaxed ordering allows.
// A test sets the fields before it connects anything.
type NIC struct {
	*Device
	name    string
	network *Switch
	State   verbs.Port
	NoRC    bool
	// Budget, if not 0, is the most that may be registered in all, with this NIC and its Partner.
	Budget  uint64
	Partner *NIC
	// Unanswered has the peers' addresses that give no ARP answer.
	Unanswered []netip.Addr
	// Dropping makes it lose all packets of its work.
	Dropping atomic.Bool
	// OnConnect runs where ibv_modify_qp would block, OnDestroy where ibv_destroy_qp would, and OnDeregister
	// where ibv_dereg_mr would. OnPost can fail a chain.
	OnConnect    func() error
	OnDestroy    func()
	OnDeregister func()
	OnPost       func() error
	Connects     atomic.Int64 // that have begun
}

// NewNIC returns a NIC on this switch.
func (s *Switch) NewNIC(name string) *NIC {
	n := &NIC{Device: NewDevice(1<<30, 100), name: name, network: s,
		OnConnect: func() error { return nil }, OnDestroy: func() {}, OnDeregister: func() {}, OnPost: func() error { return nil }}
	n.Caps.QueuePairs, n.Caps.Depth, n.Caps.ReadsIn, n.Caps.ReadsOut = 1000, 256, 16, 16
	n.State, _ = n.Device.Port(1)
	n.State.MaxMessage = 1 << 30
	return n
}

// Name implements verbs.Device.
func (n *NIC) Name() string { return n.name }

// Port implements verbs.Device.
func (n *NIC) Port(int) (verbs.Port, error) { return n.State, nil }

func (n *NIC) bytesHeld() (total uint64) {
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

// Register implements verbs.Device.
func (n *NIC) Register(address, length uint64, remote bool) (verbs.Region, error) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	if n.Budget != 0 && length+n.bytesHeld()+n.Partner.bytesHeld() > n.Budget {
		return verbs.Region{}, unix.ENOMEM
	}
	region, err := n.Device.Register(address, length, remote)
	if deregister := region.Close; err == nil {
		region.Close = func() {
			n.OnDeregister()
			deregister()
		}
	}
	return region, err
}

// NewInitiator implements verbs.Device.
func (n *NIC) NewInitiator(int, int) (verbs.Initiator, error) { return n.newQueuePair(), nil }

// NewTarget implements verbs.Device.
func (n *NIC) NewTarget(int, bool) (verbs.QueuePair, error) {
	if n.NoRC {
		return nil, unix.EOPNOTSUPP
	}
	return n.newQueuePair(), nil
}

// covers reports whether a key allows access to a range.
func (n *NIC) covers(key uint32, address uint64, length uint32) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	held := n.held[key]
	return address >= held[0] && address+uint64(length) <= held[0]+held[1]
}

func (n *NIC) newQueuePair() *QueuePair {
	s := n.network
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastNumber++
	q := &QueuePair{nic: n, number: s.lastNumber}
	s.queuePairs[q.number] = q
	return q
}

// QueuePair is one of a NIC's.
type QueuePair struct {
	nic       *NIC
	number    uint32
	peer      uint32 // 0 until it is connected; guarded by Switch.mu
	Path      verbs.Path
	Moved     int // bytes; guarded by Switch.mu
	completed int
}

// Number implements verbs.Initiator.
func (q *QueuePair) Number() uint32 { return q.number }

// Connect implements verbs.Initiator.
func (q *QueuePair) Connect(path verbs.Path) error {
	q.nic.Connects.Add(1)
	if err := q.nic.OnConnect(); err != nil {
		return err
	}
	if q.nic.State.NeedsGlobal && !path.Global || path.ReadsOut > q.nic.Caps.ReadsOut || path.ReadsIn > q.nic.Caps.ReadsIn {
		return unix.EINVAL
	}
	if slices.Contains(q.nic.Unanswered, path.RemoteGID) {
		time.Sleep(time.Second)
		return unix.ETIMEDOUT
	}
	s := q.nic.network
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queuePairs[q.number] == nil {
		panic("a queue pair was destroyed while it was being connected")
	}
	q.peer, q.Path = path.RemoteNumber, path
	return nil
}

// Post implements verbs.Initiator.
//
//go:nocheckptr
func (q *QueuePair) Post(chain []verbs.Work, write bool) error {
	if err := q.nic.OnPost(); err != nil || q.nic.Dropping.Load() {
		return err
	}
	s := q.nic.network
	s.mu.Lock()
	defer s.mu.Unlock()
	peer := s.queuePairs[q.peer]
	if peer == nil || peer.peer != q.number {
		return errors.New("the other end is not connected")
	}
	if q.Path.RemoteGID != peer.nic.State.GIDs[peer.Path.GIDIndex].Value || q.Path.Global != peer.Path.Global {
		return errors.New("the two ends' paths differ")
	}
	for _, w := range slices.Backward(chain) {
		if !q.nic.covers(w.LocalKey, w.Local, w.Length) || !peer.nic.covers(w.RemoteKey, w.Remote, w.Length) || w.Length > q.nic.State.MaxMessage {
			return errors.New("access error")
		}
		q.Moved += int(w.Length)
		to, from := w.Local, w.Remote
		if write {
			to, from = from, to
		}
		copy(unsafe.Slice((*byte)(unsafe.Add(nil, to)), w.Length), unsafe.Slice((*byte)(unsafe.Add(nil, from)), w.Length))
	}
	q.completed++
	return nil
}

// Await implements verbs.Initiator.
func (q *QueuePair) Await(timeout time.Duration) (chains int, _ error) {
	if q.completed == 0 {
		time.Sleep(timeout)
	}
	chains, q.completed = q.completed, 0
	return chains, nil
}

// Close implements verbs.Initiator.
func (q *QueuePair) Close() {
	q.nic.OnDestroy()
	s := q.nic.network
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.queuePairs, q.number)
}

// Each lists something of every connected queue pair.
func Each[T any](s *Switch, of func(*QueuePair) T) (all []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queuePairs {
		if q.peer != 0 {
			all = append(all, of(q))
		}
	}
	return all
}
