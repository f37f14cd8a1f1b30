package group

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/node"
)

// settleTime is ample, in virtual time, for several elections and a change of members.
const settleTime = 10 * time.Second

// master is a real Group on a real Raft node and data folder. It stands in for the service alone.
type master struct {
	wire.UnimplementedControlServer
	*testutil.Host
	t            *testing.T
	address, dir string
	token        string

	node  *node.Node
	group *Group
	stop  func()

	mu      sync.Mutex
	failure error
	// distort, if set, changes what this master says of itself.
	distort func(*wire.Role)
}

type masters []*master

// simulate runs test in virtual time on n masters, which have empty folders and are not yet started.
func simulate(t *testing.T, n int, test func(*testing.T, masters)) {
	testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
		var all masters
		for i := range n {
			ip := fmt.Sprint("127.0.0.", i+1)
			m := &master{Host: network.Host(ip), t: t, address: ip + ":50051", dir: t.TempDir(), stop: func() {}}
			t.Cleanup(func() { m.stop() })
			all = append(all, m)
		}
		test(t, all)
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type emptyFSM struct{}

func (emptyFSM) Apply(*raft.Log) any                 { return nil }
func (emptyFSM) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }
func (emptyFSM) Restore(io.ReadCloser) error         { return errors.ErrUnsupported }

// start starts m, or restarts it, with these addresses as its --peers.
func (m *master) start(peers ...string) {
	m.stop()
	m.failure = nil
	log, sec := slog.New(slog.DiscardHandler), socket.Security{Token: m.token}
	var err error
	m.node, err = node.Start(node.Config{Dir: m.dir, Alone: len(peers) == 0, FSM: emptyFSM{}, Security: sec, Network: m.Host, Fail: m.fail, Logger: log})
	must(m.t, err)
	m.group = &Group{Node: m.node, Peers: peers, Role: m.role, Fail: m.fail, Logger: log}

	listener, err := m.Listen("tcp", m.address)
	must(m.t, err)
	control, calls := socket.NewListener(listener.Addr()), grpc.NewServer(grpc.WaitForHandlers(true))
	wire.RegisterControlServer(calls, m)
	server := socket.Serve(listener, socket.Handlers{socket.ProtoControl: control.Handle, socket.ProtoRaft: m.node.ServeRaft,
		socket.ProtoLane: m.serveRole}, sec, log)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = calls.Serve(control) })
	running.Go(func() { m.group.Run(ctx) })
	m.stop = sync.OnceFunc(func() {
		cancel()
		calls.Stop()
		running.Wait()
		must(m.t, m.node.Close())
		server.Close()
	})
}

func (m *master) fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = err
}

// pretend changes what m says of itself, until it is called with nil.
func (m *master) pretend(distort func(*wire.Role)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.distort = distort
}

func (m *master) role() *wire.Role {
	n := m.node
	role := &wire.Role{Member: n.Member(), Peers: m.group.Peers, Members: n.Members(), Term: n.CurrentTerm(), Following: n.Following(),
		LastIndex: n.LastIndex(), CommitIndex: n.CommitIndex(), Applied: n.AppliedIndex(), Serving: n.LeadingTerm() != 0 && m.group.MayServe()}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.distort != nil {
		m.distort(role)
	}
	return role
}

func (m *master) serveRole(conn net.Conn) {
	defer conn.Close()
	if framer := wire.NewFramer(conn); framer.Receive(&wire.Request{}) == nil {
		_ = framer.Send(&wire.Reply{Role: m.role()})
	}
}

func (m *master) Join(ctx context.Context, request *wire.JoinRequest) (*wire.Done, error) {
	if !m.role().Serving {
		return nil, status.Error(codes.Unavailable, "not the leader")
	}
	err := m.group.Join(ctx, request)
	if errors.Is(err, ErrRefused) {
		err = status.Error(codes.InvalidArgument, err.Error())
	}
	return &wire.Done{}, err
}

func (m *master) ready() bool { return m.group.Ready(m.t.Context()) }

func (m *master) wantRefused(words string) {
	m.t.Helper()
	time.Sleep(settleTime)
	m.mu.Lock()
	defer m.mu.Unlock()
	if !errors.Is(m.failure, ErrRefused) || !strings.Contains(m.failure.Error(), words) {
		m.t.Fatalf("%s stopped with %v; want a refusal with %q", m.address, m.failure, words)
	}
}

func (ms masters) addresses() (addresses []string) {
	for _, m := range ms {
		addresses = append(addresses, m.address)
	}
	return addresses
}

func (ms masters) without(gone ...*master) masters {
	return slices.DeleteFunc(slices.Clone(ms), func(m *master) bool { return slices.Contains(gone, m) })
}

// form starts the masters as each other's peers, and returns the leader and the others.
func (ms masters) form() (*master, masters) {
	ms[0].t.Helper()
	for _, m := range ms {
		m.start(ms.addresses()...)
	}
	leader := ms.wantWhole()
	return leader, ms.without(leader)
}

// leader lets the masters settle, and returns the only one of them that serves.
func (ms masters) leader() *master {
	ms[0].t.Helper()
	time.Sleep(settleTime)
	serving := slices.DeleteFunc(slices.Clone(ms), func(m *master) bool { return !m.role().Serving })
	if len(serving) != 1 {
		ms[0].t.Fatalf("of %v, those that serve are %v", ms.addresses(), serving.addresses())
	}
	return serving[0]
}

// wantWhole checks that these masters, and no others, are a group in which all vote and are ready. It returns the leader.
func (ms masters) wantWhole() *master {
	t := ms[0].t
	t.Helper()
	leader := ms.leader()
	for _, m := range ms {
		members := m.node.Members()
		for _, other := range ms {
			if listed := find(members, other.node.Member()); len(members) != len(ms) || !listed.GetVoter() || listed.Address != other.address {
				t.Fatalf("%s lists the members %v; want the voters %v", m.address, members, ms.addresses())
			}
		}
		m.mu.Lock()
		failure := m.failure
		m.mu.Unlock()
		if failure != nil || !m.ready() {
			t.Fatalf("%s is not ready, or has failed: %v", m.address, failure)
		}
	}
	return leader
}

// wantNew checks that, given time, none of the masters gets into a group.
func (ms masters) wantNew() {
	ms[0].t.Helper()
	time.Sleep(settleTime)
	for _, m := range ms {
		if !isNew(m.role()) || m.ready() {
			m.t.Fatalf("%s is in the group %v", m.address, m.node.Members())
		}
	}
}
