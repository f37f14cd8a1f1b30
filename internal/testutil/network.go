// This file has a network in memory, for tests in virtual time. Its connections are in connection.go.

package testutil

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"
)

// firstPort is the first that a host gives out by itself.
const firstPort = 32768

// Network joins hosts by connections that behave as TCP's do, and take no time unless they are impaired.
// Every wait in it is one that testing/synctest knows to be blocked.
type Network struct {
	mu sync.Mutex
	// changed wakes those who dial and accept.
	changed     sync.Cond
	hosts       map[netip.Addr]*Host
	listeners   map[netip.AddrPort]*listener
	open        map[*conn]struct{}
	impairments map[*Impairment]struct{}
	dialled     map[[2]*Host]int
}

// Simulate runs test in virtual time, with a new network. After the test's cleanups it lets
// a minute pass, and fails the test if any of its goroutines has not ended by then.
func Simulate(t *testing.T, test func(*testing.T, *Network)) {
	t.Helper()
	InVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) })
		n := &Network{hosts: map[netip.Addr]*Host{}, listeners: map[netip.AddrPort]*listener{},
			open: map[*conn]struct{}{}, impairments: map[*Impairment]struct{}{}, dialled: map[[2]*Host]int{}}
		n.changed.L = &n.mu
		test(t, n)
	})
}

// change makes a change under the lock, and wakes all who wait.
func (n *Network) change(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	n.changed.Broadcast()
	for c := range n.open {
		c.reading.nudge()
		c.writing.nudge()
	}
}

// Impairment is a fault of the way from some hosts to others. It loses no byte: as with TCP,
// what it has held back arrives once it ends.
type Impairment struct {
	// On reports whether a way is concerned. A host's way to itself never is.
	On func(from, to *Host) bool
	// Cut holds back all traffic, and new connections in either direction.
	Cut bool
	// Largest, if above 0, holds back a longer write and all that follows it, as a wrong MTU does.
	Largest int
	Delay   time.Duration
	// Rate, if above 0, is the bytes a second that all the connections concerned share.
	Rate int

	busyUntil time.Time
}

// Impair starts a fault. Faults that overlap add up.
func (n *Network) Impair(fault Impairment) (heal func()) {
	n.change(func() { n.impairments[&fault] = struct{}{} })
	return func() { n.change(func() { delete(n.impairments, &fault) }) }
}

// way sums up the faults from one host to another. narrowest is nil if none has a Rate.
func (n *Network) way(from, to *Host) (sum Impairment, narrowest *Impairment) {
	for fault := range n.impairments {
		if from == to || !fault.On(from, to) {
			continue
		}
		sum.Cut, sum.Delay = sum.Cut || fault.Cut, sum.Delay+fault.Delay
		if fault.Largest > 0 && (sum.Largest == 0 || fault.Largest < sum.Largest) {
			sum.Largest = fault.Largest
		}
		if fault.Rate > 0 && (narrowest == nil || fault.Rate < narrowest.Rate) {
			narrowest = fault
		}
	}
	return sum, narrowest
}

// Host is one machine. It implements socket.Network.
type Host struct {
	network  *Network
	ip       netip.Addr
	nextPort uint16
	frozen   bool
	rejoin   func()
}

// Host returns the host with an IP address, and adds it if it is new. Choose addresses in
// 127.0.0.0/8, so that code which dials the real network by mistake stays on this machine.
func (n *Network) Host(ip string) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.host(netip.MustParseAddr(ip))
}

func (n *Network) host(ip netip.Addr) *Host {
	if n.hosts[ip] == nil {
		n.hosts[ip] = &Host{network: n, ip: ip, nextPort: firstPort}
	}
	return n.hosts[ip]
}

// Isolate holds back all traffic between h and other hosts, to which h then looks frozen.
func (h *Host) Isolate() {
	h.rejoin = h.network.Impair(Impairment{On: func(from, to *Host) bool { return from == h || to == h }, Cut: true})
}

// Rejoin ends Isolate, and delivers what was held back.
func (h *Host) Rejoin() { h.rejoin() }

// SetFrozen stops or resumes the host's reads, writes and accepts. Its kernel goes on: it takes
// new connections, and sends what was written before.
func (h *Host) SetFrozen(frozen bool) { h.network.change(func() { h.frozen = frozen }) }

// Disconnect closes the host's connections. What they have written is still delivered.
func (h *Host) Disconnect() {
	h.network.change(func() {
		for c := range h.network.open {
			if c.Host == h {
				c.close()
			}
		}
	})
}

// CloseAll closes the host's listeners and connections, as the end of its process does.
func (h *Host) CloseAll() {
	h.network.change(func() {
		for address := range h.network.listeners {
			if address.Addr() == h.ip {
				delete(h.network.listeners, address)
			}
		}
	})
	h.Disconnect()
}

// Connections counts the connections between two hosts that are open at h's end, whichever of them dialled.
func (h *Host) Connections(with *Host) (count int) {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	for c := range h.network.open {
		if c.Host == h && c.peer.Host == with {
			count++
		}
	}
	return count
}

// Dialled counts the connections that h has ever made to another host.
func (h *Host) Dialled(to *Host) int {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	return h.network.dialled[[2]*Host{h, to}]
}

func (h *Host) newAddress() netip.AddrPort {
	h.nextPort = max(h.nextPort+1, firstPort)
	return netip.AddrPortFrom(h.ip, h.nextPort)
}

// Listen is like net.Listen. Only the port of address counts, and port 0 picks one.
func (h *Host) Listen(_, address string) (net.Listener, error) {
	wanted, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	l := &listener{Host: h, address: netip.AddrPortFrom(h.ip, wanted.Port())}
	if wanted.Port() == 0 {
		l.address = h.newAddress()
	}
	if h.network.listeners[l.address] != nil {
		return nil, fmt.Errorf("listen %s: %w", l.address, syscall.EADDRINUSE)
	}
	h.network.listeners[l.address] = l
	return l, nil
}

// DialContext is like that of net.Dialer, for an IP address and a port.
func (h *Host) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n := h.network
	defer context.AfterFunc(ctx, func() { n.change(func() {}) })()
	n.mu.Lock()
	defer n.mu.Unlock()
	target := n.host(to.Addr())
	for ctx.Err() == nil {
		there, _ := n.way(h, target)
		if back, _ := n.way(target, h); !there.Cut && !back.Cut {
			break
		}
		n.changed.Wait()
	}
	l := n.listeners[to]
	switch {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("dial %s: %w", to, ctx.Err())
	case l == nil:
		return nil, fmt.Errorf("dial %s: %w", to, syscall.ECONNREFUSED)
	}
	near, far := h.newConn(h.newAddress()), target.newConn(to)
	near.peer, far.peer = far, near
	n.dialled[[2]*Host{h, target}]++
	l.backlog = append(l.backlog, far)
	n.changed.Broadcast()
	return near, nil
}

type listener struct {
	*Host
	address netip.AddrPort
	backlog []*conn
}

func (l *listener) open() bool { return l.network.listeners[l.address] == l }

func (l *listener) Accept() (net.Conn, error) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	for l.open() && (l.frozen || len(l.backlog) == 0) {
		l.network.changed.Wait()
	}
	if !l.open() {
		return nil, net.ErrClosed
	}
	c := l.backlog[0]
	l.backlog = l.backlog[1:]
	return c, nil
}

func (l *listener) Close() error {
	l.network.change(func() {
		if l.open() {
			delete(l.network.listeners, l.address)
		}
		for _, c := range l.backlog {
			c.close()
		}
	})
	return nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }
