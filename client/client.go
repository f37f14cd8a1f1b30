// Package client is the Go library of the store.
//
// Values are immutable and live in the memory of clients that mount a segment.
// The master says where; bytes move directly between the caller's memory and
// those holders. PutBatch and GetBatch are the two general calls, and the other
// forms adapt to them.
//
// A get returns exactly one completed put of its key, or an error. After an
// error its buffer may hold anything. Once any call has returned, nothing
// touches the caller's memory, and the client keeps none of its keys or slices.
//
// A slice may be GPU memory, made with unsafe.Slice. A put waits for the device's
// default stream. The caller waits for its own work on any other, and before a get. A
// call's copies have finished when it returns.
//
// A Client is safe for concurrent use.
package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
)

// farewellTimeout bounds Close's wait for the master, which otherwise finds out
// from the missing heartbeats.
const farewellTimeout = 2 * time.Second

// Client is a member of a store.
type Client struct {
	config  Config
	masters *masterlink.Caller
	engine  *engine.Engine
	session atomic.Pointer[session]
	tier    *tier // nil without a disk
	mounts  mounts
	meter   meter
	checker checker
	keeps   atomic.Bool
	// preparer connects ahead of calls.
	preparer preparer
	// maxFanOut bounds the holders that one call talks to at a time.
	maxFanOut int
	// registered has the address of each registered buffer. Close unregisters them, since a shared engine
	// would otherwise keep them.
	registered sync.Map

	life       context.Context
	end        context.CancelFunc
	calls      sys.RWMutex // held for reading by each call, so that Close can wait
	background sync.WaitGroup
	closeOnce  sys.Once
}

// Open joins a store, and mounts a segment if config asks for one. The context
// bounds only the call.
func Open(ctx context.Context, config Config) (*Client, error) {
	impatient := config.Timeout == 0
	if err := config.complete(); err != nil {
		return nil, err
	}
	c := &Client{config: config, masters: masterlink.New(config.Masters, config.Timeout, socket.Dialer{Security: config.Engine.Security})}
	c.life, c.end = context.WithCancel(context.Background())
	c.checker.impatient = impatient
	c.preparer.news, c.maxFanOut = make(chan struct{}, 1), fanOutLimit()
	c.mounts.wanted = map[MountID]MountOptions{}
	if config.SegmentSize > 0 {
		c.mounts.add(MountID(transport.NewID()), MountOptions{Size: config.SegmentSize})
	}
	if err := c.open(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.background.Go(c.keepAlive)
	if config.SegmentSize == 0 {
		c.expectCalls()
	}
	return c, nil
}

func (c *Client) open(ctx context.Context) error {
	connecting := ctx
	if c.config.ConnectTimeout > 0 {
		var cancel context.CancelFunc
		connecting, cancel = context.WithTimeout(ctx, c.config.ConnectTimeout)
		defer cancel()
	}
	localHost, err := c.masters.Connect(connecting)
	if errors.Is(err, ErrDenied) {
		return invalid(err)
	} else if err != nil {
		return err
	}
	if c.engine = c.config.SharedEngine; c.engine == nil {
		if c.engine, err = engine.New(advertise(c.config.Engine, localHost)); err != nil {
			return invalid(err)
		}
	}
	if c.config.DiskPath != "" {
		if err := c.openTier(); err != nil {
			return err
		}
	}
	s, err := c.join(ctx)
	for errors.Is(err, masterlink.ErrNoSession) { // The client was frozen or cut off while it joined, and its session expired.
		s, err = c.join(ctx)
	}
	if err == nil {
		c.session.Store(s)
	}
	return err
}

// invalid makes an error of a lower layer match ErrInvalid, which tells the caller to correct its arguments or
// settings.
func invalid(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, engine.ErrClosed):
		return ErrClosed
	}
	return invalidError{err}
}

type invalidError struct{ error }

func (e invalidError) Unwrap() []error { return []error{e.error, ErrInvalid} }

// Close ends the calls in flight, waits for them, and unmounts the segment, whose
// values are lost unless they have other replicas or have been moved; see Drain
// and Config.HandOver. It may be called again.
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		if s := c.session.Load(); s != nil && c.config.HandOver > 0 {
			s.handOver()
		}
		c.end()
		c.background.Wait()
		s := c.session.Load()
		if s != nil {
			s.farewell()
		}
		c.masters.Close()
		if s != nil {
			s.close()
		}
		c.calls.Lock()
		defer c.calls.Unlock()
		if c.tier != nil {
			c.closeTier()
		}
		if c.engine != nil && c.config.SharedEngine == nil {
			_ = c.engine.Close()
		}
		c.registered.Range(func(base, _ any) bool {
			_ = c.engine.Unregister(base.(uintptr))
			return true
		})
	})
	return nil
}

// Name is this client's host:port, and the name of its segment.
func (c *Client) Name() string { return c.engine.Addr() }

// Register announces memory that will be used in puts and gets, so that the data paths can prepare it once. It
// may be host or GPU memory, and must stay valid until Unregister or Close. Puts and gets also work with
// memory that is not registered.
func (c *Client) Register(buf []byte) error {
	return c.whileOpen(func() error {
		err := c.engine.Register(buf)
		if err == nil {
			c.registered.Store(gpu.Address(buf), nil)
			c.expectCalls()
		}
		return err
	})
}

// Unregister undoes Register for the buffer that starts at base.
func (c *Client) Unregister(base uintptr) error {
	return c.whileOpen(func() error {
		c.registered.Delete(base)
		return c.engine.Unregister(base)
	})
}

func (c *Client) whileOpen(call func() error) error {
	c.calls.RLock()
	defer c.calls.RUnlock()
	if c.life.Err() != nil {
		return ErrClosed
	}
	return invalid(call())
}

// Stats returns the counters of this client's engine.
func (c *Client) Stats() engine.Stats { return c.engine.Stats() }

// Ping checks that the master answers.
func (c *Client) Ping(ctx context.Context) error {
	return c.inSession(ctx, func(s *session) error { return s.beat(ctx) })
}

// Route says how this client's bytes reach a segment.
type Route struct {
	Segment string
	Path    engine.Path
	Why     string
	// Err is set if the holder cannot be reached.
	Err error
}

// Routes lists every mounted segment, and connects to its holder if need be.
func (c *Client) Routes(ctx context.Context) (routes []Route, err error) {
	err = c.inSession(ctx, func(s *session) error {
		if err := s.beat(ctx); err != nil {
			return err
		}
		holders := s.topology.Load().ordered
		routes = make([]Route, len(holders))
		asking := c.fanOut(len(holders))
		for i, h := range holders {
			asking.Go(func() {
				path, why, err := h.peer().Route(ctx)
				routes[i] = Route{Segment: h.Address, Path: path, Why: why, Err: err}
			})
		}
		asking.Wait()
		return nil
	})
	return routes, err
}

// inSession runs call, and runs it again in the next session if this one has ended.
func (c *Client) inSession(ctx context.Context, call func(*session) error) error {
	c.calls.RLock()
	defer c.calls.RUnlock()
	for c.life.Err() == nil {
		s := c.session.Load()
		err := s.life.Err()
		if err == nil {
			if err = call(s); !errors.Is(err, masterlink.ErrNoSession) {
				return err
			}
			s.end()
		}
		select {
		case <-s.replaced:
		case <-c.life.Done():
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(c.config.Timeout):
			return fmt.Errorf("%w this client: its session ended and it has not been able to rejoin; its log says why",
				ErrUnavailable)
		}
	}
	return ErrClosed
}
