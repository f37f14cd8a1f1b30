package rdma

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/internal/verbs/verbstest"
	"github.com/mooncake/mooncake/security"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

const (
	// defaultStall is the engine's.
	defaultStall = time.Second
	// neighbourWait is a little more than the kernel waits for a MAC address.
	neighbourWait = 1200 * time.Millisecond
	// patience is the time after which something that must happen has failed to.
	patience = time.Minute
)

var writer = transport.Writer{Cluster: 7, Session: 1}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// openNICs returns a fabric, and what it logs.
func openNICs(t *testing.T, named bool, settings Settings, nics ...*verbstest.NIC) (*Fabric, *bytes.Buffer, error) {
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
			if n := nic.RegionsHeld(); n != 0 {
				t.Errorf("%d regions of %s outlive the fabric", n, nic.Name())
			}
			if !nic.Closed() {
				t.Errorf("%s is left open", nic.Name())
			}
		}
	})
	return f, log, err
}

// rig is a holder with one segment and a caller, on fake NICs and a real link.
type rig struct {
	t              *testing.T
	network        *verbstest.Switch
	far, near      []*verbstest.NIC // the holder's and the caller's
	holder, caller *Fabric
	table          *link.Table
	addr           string
	segment        *segment.Segment
	// serve is the holder's handler of socket.ProtoRDMA. A test may replace it before it connects.
	serve func(net.Conn)
}

// newRig gives each end a NIC of each name.
func newRig(t *testing.T, names ...string) *rig {
	return newRigWith(t, Settings{}, func(network *verbstest.Switch, _ int) (nics []*verbstest.NIC) {
		for _, name := range names {
			nics = append(nics, network.NewNIC(name))
		}
		return nics
	})
}

// newRigWith asks for the NICs of host 1, the holder's, and of host 2. Both find their devices by themselves.
func newRigWith(t *testing.T, settings Settings, nicsOf func(network *verbstest.Switch, host int) []*verbstest.NIC) *rig {
	t.Parallel()
	r := &rig{t: t, network: verbstest.NewSwitch(t), table: link.NewTable()}
	r.far, r.near = nicsOf(r.network, 1), nicsOf(r.network, 2)
	var err error
	r.holder, _, err = openNICs(t, false, settings, r.far...)
	must(t, err)
	r.caller, _, err = openNICs(t, false, settings, r.near...)
	must(t, err)
	r.segment, r.serve = r.expose(), func(conn net.Conn) { r.holder.Serve(conn, r.table) }
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r.addr = listener.Addr().String()
	port := socket.Serve(listener, socket.Handlers{
		socket.ProtoPeer: func(conn net.Conn) { r.table.Answer(conn, link.Identity{RDMA: true}) },
		socket.ProtoRDMA: func(conn net.Conn) { r.serve(conn) },
	}, security.Config{}, slog.New(slog.DiscardHandler))
	t.Cleanup(func() {
		r.table.Close()
		port.Close()
	})
	return r
}

func (r *rig) expose() *segment.Segment {
	s, err := segment.New(segment.MinSize, segment.Options{})
	must(r.t, err)
	must(r.t, errors.Join(r.table.Expose(s), r.holder.Expose(s), s.Close()))
	return s
}

func (r *rig) newClient(forced bool) *Client {
	c := r.caller.NewClient(&link.Dialer{Addr: r.addr, Writer: writer, Stall: defaultStall})
	if forced {
		c.Force()
	}
	r.t.Cleanup(c.Close)
	return c
}

func connectionOf(c *Client) *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// move transfers a few bytes, and fails unless both ends then hold them.
func (r *rig) move(c *Client, op transport.Op, s *segment.Segment, offset int) error {
	const text = "some bytes"
	local, remote := make([]byte, len(text)), s.Bytes()[offset:][:len(text)]
	clear(remote)
	if op == transport.Write {
		copy(local, text)
	} else {
		copy(remote, text)
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	if err := c.Move(ctx, op, []transport.Range{{Region: s.ID(), Offset: uint64(offset), Local: local}}); err != nil {
		return err
	}
	if string(local) != text || string(remote) != text {
		return errors.New("wrong bytes")
	}
	return nil
}

func (r *rig) write(c *Client) error { return r.move(c, transport.Write, r.segment, 0) }

// gate returns a hook that blocks until open is called or the test ends.
func (r *rig) gate() (hook func() error, open func()) {
	opened, open := context.WithCancel(r.t.Context())
	return func() error {
		<-opened.Done()
		return nil
	}, open
}

func slowly() error {
	time.Sleep(neighbourWait)
	return nil
}

func TestTheFirstCallOutlastsASlowConnect(t *testing.T) {
	for name, c := range map[string]struct {
		op               transport.Op
		forced, bothEnds bool
	}{
		"write":             {transport.Write, true, false},
		"read":              {transport.Read, true, false},
		"slow at both ends": {transport.Write, true, true},
		"not forced":        {transport.Write, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "a")
			if r.far[0].OnConnect = slowly; c.bothEnds {
				r.near[0].OnConnect = slowly
			}
			must(t, r.move(r.newClient(c.forced), c.op, r.segment, 0))
		})
	}
}

func TestACallOutlastsASlowReconnect(t *testing.T) {
	r := newRig(t, "a")
	var forgotten atomic.Bool
	r.far[0].OnConnect = func() error {
		if forgotten.Load() {
			return slowly()
		}
		return nil
	}
	c := r.newClient(true)
	must(t, r.write(c))
	forgotten.Store(true)
	r.table.Cut([]uint64{connectionOf(c).id})
	must(t, r.write(c))
}

func TestAllPairsOfAllClientsConnectAtOnce(t *testing.T) {
	const clients = 4
	r := newRig(t, "a", "b")
	hook, open := r.gate()
	r.far[0].OnConnect, r.far[1].OnConnect = hook, hook
	results := make(chan error, clients)
	for i := range clients {
		c := r.newClient(true)
		go func() { results <- r.move(c, transport.Write, r.segment, 100*i) }()
	}
	eventually(t, "every connect has begun", func() bool {
		return len(results) > 0 || r.far[0].Connects.Load()+r.far[1].Connects.Load() == 2*clients
	})
	open()
	for range clients {
		must(t, <-results)
	}
}

func TestABlockedPairDoesNotHoldUpItsLink(t *testing.T) {
	for _, end := range []string{"holder", "caller"} {
		t.Run(end, func(t *testing.T) {
			r := newRig(t, "a", "b")
			blocked := map[string]*verbstest.NIC{"holder": r.far[1], "caller": r.near[1]}[end]
			hook, open := r.gate()
			blocked.OnConnect = hook
			c := r.newClient(false)
			must(t, r.write(c))
			eventually(t, "the connect has begun", func() bool { return blocked.Connects.Load() > 0 })
			conn := connectionOf(c)
			must(t, r.move(c, transport.Read, r.expose(), 0)) // A new region takes a request on the link.
			must(t, c.Check(t.Context()))

			// Mending goes on without the blocked pair, and finds the other port of its end a partner.
			across := map[string]pair{"holder": {1, 0}, "caller": {0, 1}}[end]
			eventually(t, "the ports are paired anew", func() bool {
				must(t, r.write(c))
				return conn.routesInUse(across) != nil
			})
			open()
			eventually(t, "the late pair is used", func() bool { return conn.routesInUse(pair{1, 1}) != nil })
			must(t, context.Cause(conn.life))
		})
	}
}

func TestAConnectThatDoesNotEndLeavesTheCallToAnotherPath(t *testing.T) {
	for _, end := range []string{"holder", "caller"} {
		t.Run(end, func(t *testing.T) {
			r := newRig(t, "a")
			blocked := map[string]*verbstest.NIC{"holder": r.far[0], "caller": r.near[0]}[end]
			hook, open := r.gate()
			blocked.OnConnect = hook
			c := r.newClient(false)
			for range 4 { // The pauses let mending fall due.
				if err := r.write(c); !errors.Is(err, ErrUnavailable) {
					t.Fatalf("got %v", err)
				}
				time.Sleep(firstBackoff)
			}
			if n := blocked.Connects.Load(); n > 1 {
				t.Errorf("%d connects are blocked", n)
			}
			open()
			eventually(t, "RDMA works", func() bool { return r.write(c) == nil })
		})
	}
}

func TestAForcedCallWaitsLongerButNotForEver(t *testing.T) {
	r := newRig(t, "a")
	r.far[0].OnConnect, _ = r.gate()
	began := time.Now()
	if err := r.write(r.newClient(true)); !errors.Is(err, ErrUnavailable) || time.Since(began) < longConnectTimeout {
		t.Fatalf("got %v after %v", err, time.Since(began))
	}
}

func TestAForcedCallOutlastsOneLostARPPacket(t *testing.T) {
	r := newRig(t, "a")
	r.far[0].OnConnect = func() error {
		if r.far[0].Connects.Load() == 1 {
			return unix.ETIMEDOUT
		}
		return nil
	}
	must(t, r.write(r.newClient(true)))
	eventually(t, "only the channels' queue pairs are left", func() bool {
		return r.near[0].Connects.Load() == channelsPerPair && r.network.Count() == 2*channelsPerPair
	})
}

func TestTheFirstForcedCallAfterAnOutageSucceeds(t *testing.T) {
	r := newRig(t, "a")
	var over atomic.Bool
	r.far[0].OnConnect = func() error {
		if over.Load() {
			return slowly()
		}
		return unix.ETIMEDOUT
	}
	c := r.newClient(true)
	if err := r.write(c); !errors.Is(err, ErrUnavailable) {
		t.Fatalf("got %v", err)
	}
	over.Store(true)
	time.Sleep(2 * firstBackoff)
	must(t, r.write(c))
}

func TestCuttingALinkDoesNotWaitForItsConnect(t *testing.T) {
	for name, cut := range map[string]func(*rig, *Client) error{
		"settle": func(r *rig, c *Client) error {
			c.dialer.Abandon(connectionOf(c).id)
			return c.dialer.Settle(r.t.Context())
		},
		"fence": func(r *rig, _ *Client) error {
			r.table.Fence(transport.Roster{Cluster: writer.Cluster, Version: 1, Next: writer.Session + 1})
			return nil
		},
		"withdraw": func(r *rig, _ *Client) error {
			r.table.Withdraw(r.segment.ID())
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "a")
			hook, open := r.gate()
			r.far[0].OnConnect = func() error {
				if r.far[0].Connects.Load() == 1 {
					return nil
				}
				return hook()
			}
			c := r.newClient(true)
			must(t, r.write(c))
			eventually(t, "the second connect has begun", func() bool { return r.far[0].Connects.Load() == 2 })
			result := make(chan error, 1)
			go func() { result <- cut(r, c) }()
			eventually(t, "the link is cut", func() bool { return len(result) > 0 })
			must(t, <-result)
			if n := r.holder.queuePairs.Load(); n != 1 {
				t.Errorf("the holder has %d queue pairs; want only the one that is connecting", n)
			}
			open()
			eventually(t, "no queue pair is left", func() bool { return r.network.Count() == 0 })
			if n := r.near[0].Connects.Load(); n != 1 {
				t.Error("the caller was told of a queue pair after the cut")
			}
		})
	}
}

func TestSlowDeregistrationDoesNotHoldUpTheLinks(t *testing.T) {
	r := newRig(t, "a")
	hook, _ := r.gate()
	var begun atomic.Bool
	r.far[0].OnDeregister = func() {
		begun.Store(true)
		_ = hook()
	}
	go r.holder.Withdraw(r.expose().ID())
	eventually(t, "deregistration has begun", begun.Load)
	must(t, r.write(r.newClient(true)))
}

// relay puts a filter before the holder. It is shown each request, and each answer, before they are passed on.
func (r *rig) relay(filter func(message any)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(r.t, err)
	r.t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn, hello int64, newMessage func() any) {
		defer to.Close()
		_, err := io.CopyN(to, from, hello)
		for receive := newReceiver(from); err == nil; {
			message := newMessage()
			if err = receive(message); err == nil {
				filter(message)
				err = send(to, message)
			}
		}
	}
	r.serve = func(caller net.Conn) {
		holder, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			r.t.Error(err)
			return
		}
		var passing sync.WaitGroup
		defer passing.Wait()
		passing.Go(func() { pass(holder, caller, 16, func() any { return &request{} }) })
		passing.Go(func() { pass(caller, holder, 8, func() any { return &answer{} }) })
		if conn, err := listener.Accept(); err == nil {
			r.holder.Serve(conn, r.table)
		}
	}
}

func TestAHolderThatFreezesInMidConnectIsAStall(t *testing.T) {
	r := newRig(t, "a")
	frozen, _ := r.gate()
	r.relay(func(message any) {
		if request, ok := message.(*request); ok && request.Connect != nil {
			_ = frozen()
		}
	})
	// Without the checks for a sign of life, this would end as a connect that timed out.
	if err := r.newClient(true).Check(t.Context()); !errors.Is(err, socket.ErrStalled) {
		t.Fatalf("got %v", err)
	}
}

// Neither end of release 0.1.0 knows of tags, and each relies on one request being open at a time.
func TestASlowConnectWithoutTags(t *testing.T) {
	r := newRig(t, "a", "b")
	r.far[0].OnConnect, r.far[1].OnConnect = slowly, slowly
	var open atomic.Int64
	r.relay(func(message any) {
		var line bytes.Buffer
		if a, ok := message.(*answer); ok {
			a.TakesTags = false
			open.Add(-1)
		} else if open.Add(1) > 1 {
			t.Error("two requests are open")
		}
		if err := send(&line, message); err != nil || bytes.Contains(line.Bytes(), []byte(`"tag"`)) {
			t.Errorf("%s was sent: %v", &line, err)
		}
	})
	c := r.newClient(true)
	must(t, r.write(c))
	must(t, r.move(c, transport.Read, r.expose(), 0))
}

// watchedContext runs a hook whenever a call is about to wait.
type watchedContext struct {
	context.Context
	onWait func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.onWait()
	return c.Context.Done()
}

func TestACallOutlastsTheStopOfItsLinkAsItBegins(t *testing.T) {
	for name, call := range map[string]func(context.Context, *rig, *Client) error{
		"move": func(ctx context.Context, r *rig, c *Client) error {
			return c.Move(ctx, transport.Read, []transport.Range{{Region: r.segment.ID(), Offset: 4096, Local: r.segment.Bytes()[:1]}})
		},
		"check":   func(ctx context.Context, _ *rig, c *Client) error { return c.Check(ctx) },
		"prepare": func(ctx context.Context, r *rig, c *Client) error { return c.Prepare(ctx, r.expose().ID()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "a")
			c := r.newClient(true)
			must(t, r.caller.Register(r.segment.Bytes()[:4096]))
			for range 32 { // A select takes any case that is ready.
				must(t, r.write(c))
				conn := connectionOf(c)
				must(t, call(watchedContext{t.Context(), sync.OnceFunc(func() {
					r.table.Cut([]uint64{conn.id})
					<-conn.life.Done()
				})}, r, c))
			}
		})
	}
}

// lingeringConn says that it is to be closed, and stays open for a while.
type lingeringConn struct {
	net.Conn
	onClose func()
}

func (c lingeringConn) Close() error {
	c.onClose()
	time.Sleep(100 * time.Millisecond)
	return c.Conn.Close()
}

func TestAConnectThatFailsWithItsLinkIsNotBlamedOnThePorts(t *testing.T) {
	r := newRig(t, "a")
	closing, onClose := context.WithCancel(t.Context())
	r.serve = func(conn net.Conn) { r.holder.Serve(lingeringConn{conn, onClose}, r.table) }
	c := r.newClient(false)
	r.near[0].OnConnect = func() error {
		if closing.Err() != nil {
			return nil
		}
		go r.table.Cut([]uint64{connectionOf(c).id})
		<-closing.Done()
		return unix.ECANCELED
	}
	must(t, r.write(c))
	c.setbacks.mu.Lock()
	defer c.setbacks.mu.Unlock()
	if len(c.setbacks.byPair) > 0 {
		t.Errorf("the ports were blamed: %v", c.setbacks.byPair)
	}
}

func TestDisconnectingLeavesNoQueuePair(t *testing.T) {
	r := newRig(t, "a", "b")
	c := r.newClient(true)
	for range 32 { // A call ends once one pair is connected, so others are often still connecting.
		must(t, r.write(c))
		c.Disconnect()
	}
	eventually(t, "the queue pairs are gone", func() bool {
		return r.network.Count() == 0 && r.caller.queuePairs.Load() == 0 && r.holder.queuePairs.Load() == 0
	})
}
