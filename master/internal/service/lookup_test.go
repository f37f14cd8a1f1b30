package service

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

// Each lookup is stopped where it reads the clock, which it does under the lock.
func TestLookupsRunSideBySideAndPlansWaitForThem(t *testing.T) {
	inVirtualTime(t, []uint64{1}, func(c *cluster) {
		m, cl := c.members[0], c.join()
		time.Sleep(time.Millisecond) // The leader's own work is not due at this moment.
		c.want(cl.put(m, "k"), ok)
		var first atomic.Bool
		stopped, resume := make(chan struct{}), make(chan struct{})
		m.mu.Lock()
		clock := m.config.Now
		m.config.Now = func() sys.Time {
			if first.CompareAndSwap(false, true) {
				close(stopped)
				<-resume
			}
			return clock()
		}
		m.mu.Unlock()
		var slow sync.WaitGroup
		var got any
		slow.Go(func() { got = cl.get(m, "k") })
		<-stopped
		second, alone := cl.get(m, "k"), m.mu.TryLock()
		if alone {
			m.mu.Unlock()
		}
		close(resume)
		slow.Wait()
		c.want([3]any{got, second, alone}, [3]any{wire.Status_STATUS_OK, wire.Status_STATUS_OK, false})
	})
}
