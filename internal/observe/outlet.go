package observe

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// outletPatience is how long a line's author waits for an output that then counts as blocked.
	outletPatience = 100 * time.Millisecond
	// outletBytes bounds the lines that wait for a blocked output.
	outletBytes = 256 << 10
)

// droppedLines counts for the whole process.
var droppedLines atomic.Uint64

// outlet keeps an output that blocks, such as a full pipe, from stopping whoever logs.
// While the output works, a line has been written when Write returns, so an exit loses none.
type outlet struct {
	to io.Writer

	mu      sync.Mutex
	waiting []byte
	dropped int           // since the last line that was kept
	drained chan struct{} // closed when all has been written; nil while that is so
	blocked bool
}

func (o *outlet) Write(line []byte) (int, error) {
	o.mu.Lock()
	if len(o.waiting) >= outletBytes {
		o.dropped++
		droppedLines.Add(1)
	} else {
		o.waiting = append(o.waiting, line...)
	}
	if o.drained == nil {
		o.drained = make(chan struct{})
		go o.drain()
	}
	drained, blocked := o.drained, o.blocked
	o.mu.Unlock()
	if blocked {
		return len(line), nil
	}
	select {
	case <-drained:
	case <-time.After(outletPatience):
		o.mu.Lock()
		defer o.mu.Unlock()
		o.blocked = o.blocked || o.drained == drained
	}
	return len(line), nil
}

func (o *outlet) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.waiting) > 0 {
		lines := o.waiting
		if o.dropped > 0 {
			lines = fmt.Appendf(lines, "time=%s level=WARN msg=\"the log's output was blocked, so lines were dropped\" lines=%d\n",
				time.Now().Format("2006-01-02T15:04:05.000Z07:00"), o.dropped)
		}
		o.waiting, o.dropped = nil, 0
		o.mu.Unlock()
		// One write for each line keeps it whole in a pipe that other processes share.
		for line := range bytes.Lines(lines) {
			_, _ = o.to.Write(line)
		}
		o.mu.Lock()
	}
	close(o.drained)
	o.drained, o.blocked = nil, false
}
