package service

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

// cluster is services that share one log in memory, in virtual time. The test decides the elections.
type cluster struct {
	t       *testing.T
	members []*member

	mu     sync.Mutex
	term   uint64
	index  uint64
	leader *member
	// inFlight, if set, runs before each entry is committed. The entry is lost if it returns false.
	inFlight func() bool
	// agreed, if set, stands in for the members' answers to the next Agree.
	agreed func() (format uint64)
}

// member implements replicatedLog. It goes on believing in the last term that it won, as a leader that is cut off does.
type member struct {
	*Service
	cluster   *cluster
	won       uint64
	snapshots []*bytes.Buffer
	failure   error
}

// inVirtualTime runs test on a cluster whose first member leads. Each member applies formats up to the one given for it.
func inVirtualTime(t *testing.T, formats []uint64, test func(*cluster)) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		c := &cluster{t: t}
		for _, format := range formats {
			m := &member{cluster: c}
			m.Service = newService(Config{
				State:         state.Config{LeaseTTL: 10 * time.Second, ClientTTL: 10 * time.Second, NewestFormat: format},
				SnapshotAfter: 64 << 10, Logger: slog.New(slog.DiscardHandler), Fail: func(err error) { m.failure = err },
				Now: func() sys.Time { return sys.Time(time.Now().UnixNano()) }})
			c.members = append(c.members, m)
			m.start(m)
			defer m.Service.Close()
		}
		c.elect(c.members[0])
		time.Sleep(time.Second)
		test(c)
	})
}

func (c *cluster) elect(m *member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.term++
	c.leader, m.won = m, c.term
}

func (c *cluster) setInFlight(hook func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight = hook
}

func (m *member) Append(entry []byte) (applied bool) {
	c := m.cluster
	c.mu.Lock()
	hook := c.inFlight
	c.mu.Unlock()
	if hook != nil && !hook() {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.index++
	for _, other := range c.members {
		if c.leader == m && (fsm{other.Service}).Apply(&raft.Log{Data: entry, Term: c.term, Index: c.index}) == nil && other == m {
			applied = true
		}
	}
	return applied
}

func (m *member) CatchUp() error {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	if m.cluster.leader != m {
		return raft.ErrNotLeader
	}
	return nil
}

type sink struct {
	raft.SnapshotSink
	to io.Writer
}

func (s sink) Write(p []byte) (int, error) { return s.to.Write(p) }

func (m *member) Compact() {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	taken, err := fsm{m.Service}.Snapshot()
	m.cluster.must(err)
	defer taken.Release()
	m.snapshots = append(m.snapshots, new(bytes.Buffer))
	m.cluster.must(taken.Persist(sink{to: m.snapshots[len(m.snapshots)-1]}))
}

func (m *member) ElectedTerm() uint64 {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	return m.won
}

func (m *member) Agree(_ context.Context, step func(uint64)) {
	m.cluster.mu.Lock()
	agreed := m.cluster.agreed
	m.cluster.agreed = nil
	m.cluster.mu.Unlock()
	if agreed != nil {
		step(agreed())
		return
	}
	format := m.Role().Applies()
	for _, other := range m.cluster.members {
		format = min(format, other.Role().Applies())
	}
	step(format)
}

func (m *member) Describe() *wire.Role    { return &wire.Role{Term: m.ElectedTerm()} }
func (m *member) LeaderCh() <-chan bool   { return nil }
func (m *member) Members() []*wire.Member { return nil }
func (m *member) Close() error            { return nil }

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// client holds a segment of 64 bytes.
type client struct {
	*wire.Session
	sequence uint64
}

func (c *cluster) join() *client {
	cl, calls := &client{}, control{s: &Server{Service: c.members[0].Service}}
	var err error
	cl.Session, err = calls.OpenSession(c.t.Context(), &wire.OpenSessionRequest{Nonce: 1})
	c.must(err)
	_, err = calls.Mount(c.t.Context(), &wire.MountRequest{Session: cl.Session, Segment: &wire.Segment{Region: 1, Size: 64, Address: "s"}})
	c.must(err)
	return cl
}

func oneKey(key string) *wire.Keys {
	return &wire.Keys{Data: []byte(key), Lengths: []uint32{uint32(len(key))}}
}

func (cl *client) change(m *member, change *wire.Change) *wire.Reply {
	cl.sequence++
	change.Sequence = cl.sequence
	return m.answer(&wire.Request{Session: cl.Session, Change: change})
}

// put stores a value that fills the segment.
func (cl *client) put(m *member, key string) wire.Status {
	outcome := cl.change(m, &wire.Change{Reserve: &wire.Reserve{Keys: oneKey(key), Sizes: []uint64{64}}}).Outcome
	if status := wire.Status(outcome.Reserved[0]); status != wire.Status_STATUS_OK {
		return status
	}
	grants := wire.NewReader(outcome.Grants)
	commit := &wire.Commit{Keys: oneKey(key), Counts: []uint32{1}, Reservations: []uint64{new(wire.ObjectDecoder).Replicas(&grants)[0].ID}}
	return wire.Status(cl.change(m, &wire.Change{Commit: commit}).Outcome.Committed[0])
}

func (cl *client) remove(m *member, key string) *wire.Reply {
	return cl.change(m, &wire.Change{Remove: &wire.Remove{Keys: oneKey(key), Force: true}})
}

// get gives the status of a lookup, or its refusal.
func (cl *client) get(m *member, key string) any {
	reply := m.answer(&wire.Request{Session: cl.Session, Lookup: &wire.Lookup{Keys: oneKey(key)}})
	if reply.Refusal != wire.Refusal_REFUSAL_NONE {
		return reply.Refusal
	}
	return wire.Status(reply.Found.Statuses[0])
}

func (c *cluster) want(got, want any) {
	c.t.Helper()
	if got != want {
		c.t.Fatalf("got %v, want %v", got, want)
	}
}
