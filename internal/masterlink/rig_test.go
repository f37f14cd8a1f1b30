package masterlink

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	timeout    = 10 * time.Second
	interval   = 200 * time.Millisecond // of heartbeats
	clientHost = "127.0.0.100"
	// onePoll is the longest pause of a search that has just begun.
	onePoll = fastPoll + fastPoll/4 + 1
)

// cluster plays three masters in virtual time. They share one state, as Raft would make them.
type cluster struct {
	t       *testing.T
	network *testutil.Network
	masters [3]*master

	mu     sync.Mutex
	leader *master
	term   uint64
	// around, if set, handles each lane call but the question for the role. It calls
	// answer to let the call take effect, and returns nil to hang up without a reply.
	around func(request *wire.Request, answer func() *wire.Reply) *wire.Reply
	// trickle makes the reply to a lookup come at a byte a second, without end.
	trickle  bool
	features uint64
	// effects lists the changes that took effect, in order.
	effects   []*wire.Change
	sequences [wire.MaxLanes]uint64
	outcomes  [wire.MaxLanes]*wire.Outcome
	// asked has the time of each question for a role.
	asked          []time.Time
	heartbeatDelay time.Duration
	// topology is sent with each heartbeat's reply.
	topology *wire.Topology
	// holds makes the masters hold questions for the role. elected is closed by the next election.
	holds   bool
	elected chan struct{}
	// dials counts the connections that clients have tried, by address. served counts those that were taken, and
	// open those that still are.
	dials        map[string]int
	served, open map[socket.Protocol]int
	// maxLanes, if above 0, is the number of open lanes past which a master hangs up.
	maxLanes int
	// relaysFail makes followers hang up on a client that asks for their leader.
	relaysFail bool
	// dialsFail keeps clients from making new connections.
	dialsFail bool
}

type master struct {
	wire.UnimplementedControlServer
	*testutil.Host
	cluster *cluster
	address string
	member  bool
	stop    func()
}

// simulate runs test on a cluster whose first master leads.
func simulate(t *testing.T, test func(*testing.T, *cluster)) {
	testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
		c := &cluster{t: t, network: network, elected: make(chan struct{}),
			dials: map[string]int{}, served: map[socket.Protocol]int{}, open: map[socket.Protocol]int{}}
		for i := range c.masters {
			ip := fmt.Sprint("127.0.0.", i+1)
			m := &master{Host: network.Host(ip), cluster: c, address: ip + ":50051", member: true}
			c.masters[i] = m
			m.start("")
			t.Cleanup(func() { m.stop() })
		}
		c.elect(c.masters[0])
		test(t, c)
	})
}

func (c *cluster) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// elect starts a term in which m leads, or nobody if m is nil.
func (c *cluster) elect(m *master) {
	c.locked(func() {
		close(c.elected)
		c.leader, c.term, c.elected = m, c.term+1, make(chan struct{})
	})
}

// DialContext is the clients' network.
func (c *cluster) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	var fail bool
	c.locked(func() { c.dials[address], fail = c.dials[address]+1, c.dialsFail })
	if fail {
		return nil, syscall.EMFILE
	}
	return c.network.Host(clientHost).DialContext(ctx, network, address)
}

// counted keeps the counts of the connections that handlers take.
func (c *cluster) counted(handlers socket.Handlers) socket.Handlers {
	for p, handle := range handlers {
		handlers[p] = func(conn net.Conn) {
			defer conn.Close()
			var room bool
			c.locked(func() {
				c.served[p]++
				c.open[p]++
				room = p != socket.ProtoLane || c.maxLanes == 0 || c.open[p] <= c.maxLanes
			})
			defer c.locked(func() { c.open[p]-- })
			if room {
				handle(conn)
			}
		}
	}
	return handlers
}

func (c *cluster) intercept(around func(*wire.Request, func() *wire.Reply) *wire.Reply) {
	c.locked(func() { c.around = around })
}

// interceptOnce intercepts the next call alone.
func (c *cluster) interceptOnce(around func(answer func() *wire.Reply) *wire.Reply) {
	c.intercept(func(_ *wire.Request, answer func() *wire.Reply) *wire.Reply {
		c.intercept(nil)
		return around(answer)
	})
}

func (c *cluster) caller(token string, seeds ...*master) *Caller {
	var addresses []string
	for _, m := range seeds {
		addresses = append(addresses, m.address)
	}
	caller := New(addresses, timeout, socket.Dialer{Security: socket.Security{Token: token}, Network: c})
	c.t.Cleanup(caller.Close)
	return caller
}

// connected returns a caller that was given the first master alone, and has found the leader.
func (c *cluster) connected() *Caller {
	caller := c.caller("", c.masters[0])
	must(c.t, c.lookUp(caller))
	return caller
}

func (c *cluster) lookUp(caller *Caller) error {
	_, err := caller.Lookup(c.t.Context(), nil, &wire.Lookup{})
	return err
}

func (m *master) start(token string) {
	listener, err := m.Listen("tcp", m.address)
	must(m.cluster.t, err)
	c := m.cluster
	control, calls := socket.NewListener(listener.Addr()), grpc.NewServer()
	wire.RegisterControlServer(calls, m)
	go func() { _ = calls.Serve(control) }()
	server := socket.Serve(listener, c.counted(socket.Handlers{socket.ProtoControl: control.Handle, socket.ProtoLane: m.serveLane,
		socket.ProtoRelayedLane: c.relayLane, socket.ProtoHeartbeat: m.serveHeartbeats}),
		socket.Security{Token: token}, slog.New(slog.DiscardHandler))
	m.stop = func() {
		calls.Stop()
		server.Close()
	}
}

// relayLane serves a lane as the leader would.
func (c *cluster) relayLane(conn net.Conn) {
	var leader *master
	c.locked(func() {
		if !c.relaysFail {
			leader = c.leader
		}
	})
	if leader == nil {
		_ = conn.Close()
		return
	}
	leader.serveLane(conn)
}

func (m *master) restart(token string) {
	m.stop()
	m.start(token)
}

func (m *master) serveLane(conn net.Conn) {
	defer conn.Close()
	c := m.cluster
	for framer := wire.NewFramer(conn); ; {
		request := &wire.Request{}
		if framer.Receive(request) != nil {
			return
		}
		answer := func() *wire.Reply { return m.answer(request) }
		c.mu.Lock()
		around, trickle, elected := c.around, c.trickle, c.elected
		hold := request.Hold && c.holds && c.leader != m
		c.mu.Unlock()
		if hold {
			select {
			case <-elected:
			case <-time.After(wire.RoleHold):
			}
		}
		var reply *wire.Reply
		switch {
		case request.Lookup == nil && request.Change == nil:
			reply = &wire.Reply{Role: m.role()}
		case trickle:
			for _, err := conn.Write([]byte{0, 1, 0, 0}); err == nil; _, err = conn.Write([]byte{0}) {
				time.Sleep(time.Second)
			}
		case around != nil:
			reply = around(request, answer)
		default:
			reply = answer()
		}
		if reply == nil || framer.Send(reply) != nil {
			return
		}
	}
}

func (m *master) serveHeartbeats(conn net.Conn) {
	for framer := wire.NewHeartbeatFramer(conn, wire.MaxControlRequest); framer.Receive(&wire.HeartbeatRequest{}) == nil; {
		reply := &wire.Reply{}
		var err error
		if reply.Heartbeat, err = m.Heartbeat(context.Background(), nil); err != nil {
			reply.Refusal, reply.Reason = wire.Refusal_REFUSAL_NOT_LEADER, err.Error()
		}
		if framer.Send(reply) != nil {
			return
		}
	}
}

func (c *cluster) members() (members []*wire.Member) {
	for _, m := range c.masters {
		if m.member {
			members = append(members, &wire.Member{Id: m.address, Address: m.address, Voter: true})
		}
	}
	return members
}

func (m *master) role() *wire.Role {
	c := m.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asked = append(c.asked, time.Now())
	return &wire.Role{Member: m.address, Members: c.members(), Term: c.term, Serving: c.leader == m, Following: c.leader != nil && c.leader != m,
		Features: c.features}
}

// answer keeps the rule of wire.Change: a repeated sequence number gets the first outcome.
// A reserve is granted one replica, whose id is the change's place in effects, from 1.
func (m *master) answer(request *wire.Request) *wire.Reply {
	c, change := m.cluster, request.Change
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.leader != m:
		return &wire.Reply{Refusal: wire.Refusal_REFUSAL_NOT_LEADER, Reason: "not the leader"}
	case change == nil:
		return &wire.Reply{Found: &wire.Found{}}
	case change.Sequence > c.sequences[change.Lane]:
		outcome := &wire.Outcome{}
		if change.Reserve != nil || change.Release != nil || change.Remove != nil || change.Commit != nil {
			c.effects = append(c.effects, change)
		}
		if change.Reserve != nil {
			outcome.Grants = wire.AppendReplicas(nil, []wire.Replica{{ID: uint64(len(c.effects)), Extents: []wire.Extent{{Segment: 1, Length: 1}}}})
		}
		c.sequences[change.Lane], c.outcomes[change.Lane] = change.Sequence, outcome
	}
	return &wire.Reply{Outcome: c.outcomes[change.Lane]}
}

func (m *master) Heartbeat(context.Context, *wire.HeartbeatRequest) (*wire.HeartbeatReply, error) {
	c := m.cluster
	c.mu.Lock()
	leads, delay, topology, masters := c.leader == m, c.heartbeatDelay, c.topology, wire.Addresses(c.members())
	c.mu.Unlock()
	time.Sleep(delay)
	if !leads {
		return nil, status.Error(codes.Unavailable, "not the leader")
	}
	return &wire.HeartbeatReply{Masters: masters, Topology: topology, IntervalNs: int64(interval)}, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect checks what call returns, and that it takes from least to most of virtual time.
func expect(t *testing.T, want error, least, most time.Duration, call func() error) {
	t.Helper()
	began := time.Now()
	if err, took := call(), time.Since(began); !errors.Is(err, want) || took < least || took > most {
		t.Fatalf("got %v after %v; want %v after %v to %v", err, took, want, least, most)
	}
}

// background starts call, and returns a function that waits for its result.
func background(call func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error { return <-result }
}
