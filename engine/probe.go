package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mooncake/mooncake/tcp"
	"github.com/mooncake/mooncake/transport"
)

const (
	// probeSize needs many full packets, and is more than a link that trickles can move before it counts as
	// stalled. Every segment and every disk's window is larger.
	probeSize = 256 << 10
	// paceStep is too little to overflow the queue of a narrow link, which would stall the other transfers on it.
	paceStep = 32 << 10
)

var errNotTCP = errors.New("the peer is not reached over TCP")

// Probe returns nil if a transfer of some size works, on the path that transfers take. It reads the start of
// a region, and changes nothing at the peer. The id 0 stands for the window that ReadDisk used last. It is not
// part of the stable API.
func (p *Peer) Probe(ctx context.Context, id transport.RegionID) error {
	read := []transport.Range{{Region: cmp.Or(id, transport.RegionID(p.window.Load())), Local: make([]byte, probeSize)}}
	err := p.probeTCP(ctx, func(own *tcp.Client) error { return thereAndBack(ctx, own, read) })
	if errors.Is(err, errNotTCP) {
		return p.Read(ctx, read) // The other paths write without the holder, which thus could not discard the bytes.
	}
	return err
}

// Pace measures the rate of the link to a peer that is reached over TCP, apart from its latency. It makes a
// probe in steps of 32 KiB each way, and returns how much longer each took than its round trips, least first.
// After an error it returns the steps so far. It is not part of the stable API.
func (p *Peer) Pace(ctx context.Context, id transport.RegionID) (steps []time.Duration, err error) {
	step := []transport.Range{{Region: id, Local: make([]byte, paceStep)}}
	ping := []transport.Range{{Region: id, Local: step[0].Local[:1]}}
	// The longest round trip is discounted, so that a wait for a processor at either end does not pass for a narrow link.
	var roundTrip time.Duration
	err = p.probeTCP(ctx, func(own *tcp.Client) error {
		if err := own.Connect(ctx); err != nil {
			return err
		}
		for range probeSize / paceStep {
			began := time.Now()
			if err := own.Move(ctx, transport.Read, ping); err != nil {
				return err
			}
			roundTrip, began = max(roundTrip, time.Since(began)), time.Now()
			if err := thereAndBack(ctx, own, step); err != nil {
				return err
			}
			steps = append(steps, time.Since(began))
		}
		return nil
	})
	for i := range steps {
		steps[i] = max(0, steps[i]-2*roundTrip)
	}
	slices.Sort(steps)
	return steps, err
}

// probeTCP gives a probe a connection of its own, so that it does not queue behind this process's transfers.
func (p *Peer) probeTCP(ctx context.Context, probe func(*tcp.Client) error) error {
	if path, _, err := p.Route(ctx); err != nil || path != PathTCP {
		return cmp.Or(err, errNotTCP)
	}
	if !p.enter() {
		return ErrClosed
	}
	defer p.leave()
	own := tcp.NewClient(p.dialer)
	defer own.Close()
	defer context.AfterFunc(p.life, own.Close)()
	return p.explain(ctx, "probe", probe(own))
}

// thereAndBack sends as many bytes as read has, and then makes that read.
func thereAndBack(ctx context.Context, own *tcp.Client, read []transport.Range) error {
	// No region has the id 0. A holder of any release takes all the bytes of such a write, and then refuses it.
	if err := own.Move(ctx, transport.Write, []transport.Range{{Local: read[0].Local}}); !transport.IsRefusal(err) {
		return err
	}
	return own.Move(ctx, transport.Read, read)
}

// StallTimeout returns Config.StallTimeout, or its default.
func (e *Engine) StallTimeout() time.Duration { return e.cfg.StallTimeout }
