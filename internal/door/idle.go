package door

import (
	"io"
	"sync/atomic"
	"time"
)

// idleTicks is the number of parts in which IdleTimeout is counted.
const idleTicks = 10

// Watch closes a connection that has been idle for IdleTimeout. Unlike a
// deadline, it costs a request neither a look at the clock nor a timer's reset.
type Watch struct {
	quiet atomic.Int32 // ticks since the last request
	stop  chan struct{}
}

// WatchIdle starts to watch conn, until Stop.
func WatchIdle(conn io.Closer) *Watch {
	w := &Watch{stop: make(chan struct{})}
	go func() {
		for ticks := time.Tick(IdleTimeout / idleTicks); ; {
			select {
			case <-w.stop:
				return
			case <-ticks:
			}
			if w.quiet.Add(1) > idleTicks {
				_ = conn.Close()
				return
			}
		}
	}()
	return w
}

// Touch notes a request.
func (w *Watch) Touch() {
	if w.quiet.Load() != 0 {
		w.quiet.Store(0)
	}
}

// Stop ends the watch.
func (w *Watch) Stop() { close(w.stop) }
