package node

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/security"
)

// slowLink delivers rate bytes a second to a listener's connections.
type slowLink struct {
	net.Listener
	rate int
}

func (l slowLink) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return slowConn{conn, l.rate}, err
}

type slowConn struct {
	net.Conn
	rate int
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), c.rate/10)])
	time.Sleep(time.Duration(n) * time.Second / time.Duration(c.rate))
	return n, err
}

// overSlowLink runs test on two members that are in no group. The test sends the first one's requests.
func overSlowLink(t *testing.T, test func(t *testing.T, leader *Node, stub *leaderStub)) {
	testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
		log, host := slog.New(slog.DiscardHandler), network.Host("127.0.0.1")
		start := func() *Node {
			n, err := Start(Config{Dir: t.TempDir(), FSM: emptyFSM{}, Fail: func(err error) { t.Error(err) }, Network: host, Logger: log})
			must(t, err)
			t.Cleanup(func() { must(t, n.Close()) })
			return n
		}
		listener, err := host.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		leader, follower := start(), start()
		server := socket.Serve(slowLink{listener, 25_000}, socket.Handlers{socket.ProtoRaft: follower.ServeRaft}, security.Config{}, log)
		t.Cleanup(server.Close)
		test(t, leader, &leaderStub{leader.transport.NetworkTransport, t, follower, raftAddress(follower.Member(), listener.Addr().String()),
			raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("leader"), Addr: []byte("leader@")}})
	})
}

func (l *leaderStub) sendSnapshot(size int64, data io.Reader) error {
	members := raft.Configuration{Servers: []raft.Server{{ID: "leader", Address: "leader@"}}}
	return l.InstallSnapshot("", l.address, &raft.InstallSnapshotRequest{RPCHeader: l.header, SnapshotVersion: 1, Term: 1, Size: size,
		LastLogIndex: 5000, LastLogTerm: 1, Configuration: raft.EncodeConfiguration(members), ConfigurationIndex: 1,
	}, &raft.InstallSnapshotResponse{}, data)
}

func TestLargeEntriesAndSnapshotsCrossASlowLink(t *testing.T) {
	overSlowLink(t, func(t *testing.T, _ *Node, l *leaderStub) {
		var entries []*raft.Log
		for index := range uint64(2) {
			entries = append(entries, &raft.Log{Index: index + 1, Term: 1, Data: make([]byte, 1<<20)})
		}
		if !l.send(raft.AppendEntriesRequest{Term: 1, Entries: entries}) {
			t.Fatal("the entries are refused")
		}
		must(t, l.sendSnapshot(1<<20, bytes.NewReader(make([]byte, 1<<20))))
	})
}

// frozen is a reader that gives nothing until its context ends.
type frozen struct{ context.Context }

func (f frozen) Read([]byte) (int, error) {
	<-f.Done()
	return 0, f.Err()
}

func TestAMemberGivesUpOnASnapshotThatStopsComing(t *testing.T) {
	overSlowLink(t, func(t *testing.T, _ *Node, l *leaderStub) {
		go func() {
			_ = l.sendSnapshot(1<<30, io.MultiReader(bytes.NewReader(make([]byte, 300<<10)), frozen{t.Context()}))
		}()
		time.Sleep(12*time.Second + gapTimeout)
		if !l.send(raft.AppendEntriesRequest{Term: 2, Entries: []*raft.Log{{Index: 1, Term: 2}}}) {
			t.Fatal("the next leader's entry is refused")
		}
	})
}

func TestAShutdownBreaksOffASlowRequest(t *testing.T) {
	overSlowLink(t, func(t *testing.T, leader *Node, l *leaderStub) {
		start := time.Now()
		time.AfterFunc(time.Second, leader.transport.hangUp)
		if err := l.sendSnapshot(4<<20, bytes.NewReader(make([]byte, 4<<20))); err == nil || time.Since(start) > time.Second {
			t.Fatalf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestTheKernelEndsARequestThatGetsNowhere(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	n, err := Start(Config{Dir: t.TempDir(), FSM: emptyFSM{}, Fail: func(err error) { t.Error(err) }, Logger: log})
	must(t, err)
	defer func() { must(t, n.Close()) }()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer socket.Serve(listener, socket.Handlers{socket.ProtoRaft: n.ServeRaft}, security.Config{}, log).Close()
	conn, err := n.streams.Dial(raftAddress(n.Member(), listener.Addr().String()), time.Minute)
	must(t, err)
	defer conn.Close()
	raw, err := conn.(*outgoing).Conn.(*net.TCPConn).SyscallConn()
	must(t, err)
	var timeout int
	must(t, raw.Control(func(fd uintptr) { timeout, err = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT) }))
	if err != nil || time.Duration(timeout)*time.Millisecond != deadTimeout {
		t.Fatalf("TCP_USER_TIMEOUT is %d ms, %v", timeout, err)
	}
}
