package testutil

import (
	"sync"
	"testing"
	"time"
)

// Each tick is due before it is waited for, so the receiving thread fires the timer itself.
func TestManyThreadsMayFireTimersInVirtualTime(t *testing.T) {
	InVirtualTime(t, func(t *testing.T) {
		const ticks = 10000
		began := time.Now()
		var threads sync.WaitGroup
		for range 8 {
			threads.Go(func() {
				ticker := time.NewTicker(time.Second)
				for range ticks {
					time.Sleep(time.Second)
					<-ticker.C
				}
			})
		}
		threads.Wait()
		if took := time.Since(began); took != ticks*time.Second {
			t.Errorf("%d ticks took %v", ticks, took)
		}
	})
}
