package client

import (
	"sync"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
)

// fanOutLimit bounds the holders that one call talks to at a time. The engine never closes a connection that is in use,
// so a batch that spans a fleet would otherwise run out of descriptors, and blame the holders.
// A get with a head start (get_copy.go) runs two transfers at once, and so may talk to twice as many.
func fanOutLimit() int {
	return sys.Limit("fan-out", max(1, socket.Descriptors(1024, 8*uint64(socket.PeerConns))))
}

// fanOut is a sync.WaitGroup whose Go waits while the limit of goroutines run.
type fanOut struct {
	sync.WaitGroup
	running chan struct{} // nil if the limit is out of reach
}

// fanOut returns a group for a call that talks to that many holders.
func (c *Client) fanOut(holders int) *fanOut {
	f := &fanOut{}
	if holders > c.maxFanOut {
		f.running = make(chan struct{}, c.maxFanOut)
	}
	return f
}

func (f *fanOut) Go(talk func()) {
	if f.running == nil {
		f.WaitGroup.Go(talk)
		return
	}
	f.running <- struct{}{}
	f.WaitGroup.Go(func() {
		defer func() { <-f.running }()
		talk()
	})
}
