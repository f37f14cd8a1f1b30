// This file has the connections of the network in memory.

package testutil

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

const (
	// socketBuffer is how many bytes may be on their way before a write waits.
	socketBuffer = 256 << 10
	// A narrow way delivers this many shares of its rate a second, each of a packet or more.
	sharesPerSecond = 100
	packetSize      = 1460
)

// conn is one end of a connection, for one reader and one writer at a time. The network's lock guards it.
type conn struct {
	*Host
	address          netip.AddrPort
	peer             *conn
	reading, writing side
	closed           bool

	// incoming is what the peer has written and this end has not read. writes says how it was written.
	incoming bytes.Buffer
	writes   []write
	taken    uint64 // all that this end has read
	// On a narrow way, credit is the bytes that this end may read once its turn has come.
	credit int
	turn   time.Time
}

type write struct {
	at           time.Time
	size, unread int
}

// side lets the reader or the writer wait.
type side struct {
	deadline time.Time
	wake     chan struct{}
	timer    *time.Timer
}

func (s *side) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (h *Host) newConn(address netip.AddrPort) *conn {
	c := &conn{Host: h, address: address}
	for _, s := range []*side{&c.reading, &c.writing} {
		s.wake, s.timer = make(chan struct{}, 1), time.NewTimer(0)
	}
	h.network.open[c] = struct{}{}
	return c
}

// await waits, with the lock held, until ready reports true, c is closed, or the deadline passes.
// If ready knows when to ask it again, it says so.
func (c *conn) await(s *side, ready func(now time.Time) (ok bool, again time.Time)) error {
	for {
		var again time.Time
		switch now := time.Now(); {
		case c.closed:
			return net.ErrClosed
		case c.frozen:
		case !s.deadline.IsZero() && !now.Before(s.deadline):
			return os.ErrDeadlineExceeded
		default:
			var ok bool
			if ok, again = ready(now); ok {
				return nil
			}
			if again.IsZero() || !s.deadline.IsZero() && s.deadline.Before(again) {
				again = s.deadline
			}
		}
		var alarm <-chan time.Time
		if !again.IsZero() {
			s.timer.Reset(time.Until(again))
			alarm = s.timer.C
		}
		c.network.mu.Unlock()
		select {
		case <-s.wake:
		case <-alarm:
		}
		c.network.mu.Lock()
	}
}

// arrived returns how many bytes of the oldest write may be read now, or else when to ask again.
func (c *conn) arrived(now time.Time) (n int, again time.Time) {
	way, narrowest := c.network.way(c.peer.Host, c.Host)
	oldest := c.writes[0]
	switch due := oldest.at.Add(way.Delay); {
	case way.Cut || way.Largest > 0 && oldest.size > way.Largest:
		return 0, again
	case now.Before(due):
		return 0, due
	case narrowest == nil:
		return oldest.unread, again
	case c.credit <= 0:
		c.credit = min(oldest.unread, max(packetSize, narrowest.Rate/sharesPerSecond))
		c.turn = now.Add(max(0, narrowest.busyUntil.Sub(now)) + time.Duration(c.credit)*time.Second/time.Duration(narrowest.Rate))
		narrowest.busyUntil = c.turn
	}
	if now.Before(c.turn) {
		return 0, c.turn
	}
	return min(c.credit, oldest.unread), again
}

// knowsOfClose reports whether the peer has closed, and word of that can reach this end.
func (c *conn) knowsOfClose() bool {
	if !c.peer.closed {
		return false
	}
	way, _ := c.network.way(c.peer.Host, c.Host)
	return !way.Cut
}

func (c *conn) Read(p []byte) (n int, err error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	err = c.await(&c.reading, func(now time.Time) (_ bool, again time.Time) {
		for n < len(p) && len(c.writes) > 0 {
			var ready int
			if ready, again = c.arrived(now); ready == 0 {
				break
			}
			read, _ := c.incoming.Read(p[n:min(len(p), n+ready)])
			n, c.credit = n+read, c.credit-read
			if c.writes[0].unread -= read; c.writes[0].unread == 0 {
				c.writes = c.writes[1:]
			}
		}
		return n > 0 || len(p) == 0 || len(c.writes) == 0 && c.knowsOfClose(), again
	})
	if err == nil && n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	c.taken += uint64(n)
	c.peer.writing.nudge()
	return n, err
}

func (c *conn) Write(p []byte) (n int, err error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	room := func() int { return socketBuffer - c.peer.incoming.Len() }
	for n < len(p) {
		err := c.await(&c.writing, func(time.Time) (bool, time.Time) { return room() > 0 || c.knowsOfClose(), time.Time{} })
		if err != nil {
			return n, err
		}
		if c.knowsOfClose() {
			return n, syscall.EPIPE
		}
		written, _ := c.peer.incoming.Write(p[n:min(len(p), n+room())])
		c.peer.writes = append(c.peer.writes, write{time.Now(), len(p), written})
		c.peer.reading.nudge()
		n += written
	}
	return n, nil
}

// Unsent is SIOCOUTQ: how many of the bytes written the peer has not taken.
func (c *conn) Unsent() int {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	return c.peer.incoming.Len()
}

// Acknowledged is how many of the bytes written the peer has taken.
func (c *conn) Acknowledged() uint64 {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	return c.peer.taken
}

func (c *conn) close() {
	c.closed = true
	delete(c.network.open, c)
	for _, s := range []*side{&c.reading, &c.writing, &c.peer.reading, &c.peer.writing} {
		s.nudge()
	}
}

func (c *conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.close()
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.address) }
func (c *conn) RemoteAddr() net.Addr { return c.peer.LocalAddr() }

func (c *conn) SetDeadline(t time.Time) error      { return c.setDeadlines(t, &c.reading, &c.writing) }
func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadlines(t, &c.reading) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writing) }

func (c *conn) setDeadlines(t time.Time, sides ...*side) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	for _, s := range sides {
		s.deadline = t
		s.nudge()
	}
	return nil
}
