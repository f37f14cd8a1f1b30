package service

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

// hangLog holds up every entry until thaw is called.
func (c *cluster) hangLog() (thaw func()) {
	thawed := make(chan struct{})
	c.setInFlight(func() bool { <-thawed; return true })
	return func() {
		close(thawed)
		synctest.Wait()
	}
}

func TestCallsDoNotPileUpBehindAStuckEntry(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		m, cl := c.members[0], c.join()
		c.want(cl.put(m, "k"), ok)
		thaw, results := c.hangLog(), make(chan any, 3)
		go func() {
			_, err := m.RemoveAll("", true) // Its entry is the one in flight.
			results <- errors.Is(err, ErrNotLeader)
		}()
		synctest.Wait()
		go func() { results <- cl.get(m, "k") == notLeader }()
		go func() { results <- cl.remove(m, "another").Refusal == notLeader }()
		time.Sleep((stuckAfter + 1) * watchInterval)
		c.want(len(results), cap(results))
		for range cap(results) {
			c.want(<-results, true)
		}
		c.want(m.Role().Serving, false)
		c.want(cl.get(m, "k"), notLeader)

		// The time for which the client is turned away does not count as its silence.
		time.Sleep(time.Minute)
		thaw()
		time.Sleep(time.Second)
		c.want(m.Role().Serving, true)
		c.want(cl.get(m, "k"), wire.Status_STATUS_NOT_FOUND)
	})
}

func TestALeaderThatResignsDuringAnEntryStopsServingAtOnce(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		m := c.members[0]
		defer c.hangLog()()
		m.renew <- struct{}{} // So lead itself waits for the entry.
		synctest.Wait()
		c.mu.Lock()
		m.won = 0
		c.mu.Unlock()
		time.Sleep(2 * watchInterval)
		c.want(m.servingTerm(), uint64(0))
	})
}
