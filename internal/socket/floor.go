// This file puts a floor on the rate of an exchange. The stall timeout alone sees only silence, so a peer
// that trickles could hold a call for as long as it liked.

package socket

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

var errTrickle = fmt.Errorf("%w, or its link is far too slow", ErrStalled)

// Floor is the least rate that the connections to one peer must keep up between them. It is safe for concurrent use.
type Floor struct {
	// Bytes must be moved for each stall timeout of waiting.
	Bytes int
	// moved counts the bytes of exchanges that have had to wait. Those that are quick say nothing about the others.
	moved atomic.Int64
}

// sharedPart is how much of an exchange's waiting the bytes of others can excuse. On a narrow link that loses
// packets, TCP may starve one connection for seconds while its neighbours are served.
const sharedPart = 0.75

// account weighs the time that an exchange waits against the bytes that it moves. Waiting runs up a debt, bytes
// pay it off, and the exchange fails once it owes a whole stall timeout. Bytes never earn credit for later,
// so a fast start does not hide a slow rest.
//
// Only waits count, and none for more than one tick. So a process that was frozen or short of CPU does not
// hold that against its peer.
type account struct {
	floor  *Floor
	seen   int64 // floor.moved, when owed was brought up to date
	owed   time.Duration
	waited time.Duration // not yet in owed
	moved  int           // not yet in owed
}

// SetFloor starts an exchange that fails with ErrStalled if it falls below a floor. Alone, an exchange of n bytes
// thus waits for about 1 + n/floor.Bytes stall timeouts at most, and beside others for four times as long. Until
// the floor is set to nil, the connection must not be read and written at the same time.
func (c *Conn) SetFloor(floor *Floor) {
	if c.account = (account{floor: floor}); floor != nil {
		c.account.seen = floor.moved.Load()
	}
}

func (c *Conn) hasFloor() bool { return c.account.floor != nil && c.stall > 0 }

// noteWait counts a wait that began then.
func (c *Conn) noteWait(began time.Duration) {
	if c.hasFloor() {
		c.account.waited += min(now()-began, c.stall/stallTicks)
	}
}

// checkFloor brings the account up to date, at most once a tick, and fails if it owes too much.
func (c *Conn) checkFloor() error {
	a := &c.account
	if !c.hasFloor() || a.waited < c.stall/stallTicks {
		return nil
	}
	backlog := c.backlog()
	delivered := max(0, a.moved-backlog)
	byOthers := a.floor.moved.Add(int64(delivered)) - int64(delivered) - a.seen
	perByte := float64(c.stall) / float64(a.floor.Bytes)
	paid := float64(delivered)*perByte + min(float64(byOthers)*perByte, sharedPart*float64(a.waited))
	a.owed = time.Duration(max(0, float64(a.owed+a.waited)-paid))
	a.waited, a.moved, a.seen = 0, backlog, a.seen+byOthers+int64(delivered)
	switch {
	case a.owed < c.stall-c.stall/stallTicks/2: // This rounds to the nearest tick.
		return nil
	case delivered > 0:
		return errTrickle
	}
	return ErrStalled
}

// backlog returns by how much the bytes that were read and written overstate those that have crossed the
// network. It falls whenever some do, even if a lost packet keeps them from being delivered yet.
func (c *Conn) backlog() int {
	if queue, ok := c.stream.(interface{ Unsent() int }); ok {
		return queue.Unsent()
	} else if c.stream != nil {
		return 0
	}
	unacknowledged, _ := unix.IoctlGetInt(c.fd, unix.SIOCOUTQ)
	if info, err := unix.GetsockoptTCPInfo(c.fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
		unacknowledged -= int(info.Sacked * info.Snd_mss)
	}
	// The first word is the memory that holds what has arrived. With its overhead, that is near enough.
	unread, _ := unix.GetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_MEMINFO)
	return unacknowledged - unread
}
