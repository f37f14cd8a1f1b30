// Package events publishes which keys are stored, as Mooncake's master does on a ZeroMQ PUB socket.
//
// Each connection is a stream of its own. It starts with `cleared`, goes on with what is stored, and then has each
// change. A stream that cannot be kept whole is ended. ZeroMQ then connects again, and the subscriber starts over.
package events

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/master/internal/service"
)

const (
	// maxSubscribers is less where descriptors are short; see socket.Descriptors.
	maxSubscribers, descriptorShare = 256, 64
	// subscribeTimeout is how long a connection may take to subscribe.
	subscribeTimeout = 10 * time.Second
	acceptPause      = 100 * time.Millisecond
	defaultCapacity  = 1 << 16
	// MaxCapacity bounds Config.Capacity.
	MaxCapacity = 1 << 22
)

// Config is converted from master.EventConfig, which says what the fields mean. That is no alias of this, since the
// public documentation would then show none of them.
type Config struct {
	Endpoint                             string
	BackendID, ModelName, Salt, LoRAName string
	BlockSize, DPRank                    int
	OmitLegacy, OmitKeys                 bool
	Capacity                             int
}

// Address checks the settings, and returns the address to listen on. That is empty if events are off.
func (c *Config) Address() (string, error) {
	if c.Endpoint == "" {
		return "", nil
	}
	address, isTCP := strings.CutPrefix(c.Endpoint, "tcp://")
	host, port, err := net.SplitHostPort(address)
	switch {
	case !isTCP || err != nil:
		return "", fmt.Errorf("--kv_events_bind_endpoint is %q; write it as in tcp://0.0.0.0:5557", c.Endpoint)
	case c.BackendID == "":
		return "", errors.New("--kv_events_backend_id is missing; give the name by which routers are to know this pool")
	case min(c.BlockSize, c.DPRank) < 0 || max(c.BlockSize, c.DPRank) > math.MaxUint32:
		return "", fmt.Errorf("--kv_events_block_size and --kv_events_dp_rank must be 0 to %d", uint32(math.MaxUint32))
	case c.Capacity < 0 || c.Capacity > MaxCapacity:
		return "", fmt.Errorf("--kv_events_queue_capacity is %d; give 1 to %d", c.Capacity, MaxCapacity)
	}
	return net.JoinHostPort(strings.TrimPrefix(host, "*"), port), nil
}

// Publisher serves the subscribers of one master.
type Publisher struct {
	config   Config
	service  *service.Service
	log      *slog.Logger
	listener net.Listener
	forms    [2][2]form // by whether the key has gone, and whether the medium is the disk
	end      context.CancelFunc
	running  sync.WaitGroup

	connections, subscribers                   atomic.Int64
	batches, events, dropped, skipped, tooSlow atomic.Uint64
}

// Status has the counts since the start, summed over all subscribers.
type Status struct {
	Enabled                           bool
	Batches, Events, Dropped, Skipped uint64
	Subscribers, DroppedSubscribers   uint64
}

// Start takes over listener, and serves it until Close.
func Start(listener net.Listener, config Config, s *service.Service, log *slog.Logger) *Publisher {
	p := &Publisher{config: config, service: s, log: log, listener: listener}
	for _, k := range []kind{stored, removed} {
		p.forms[k] = [2]form{newForm(&config, k, "cpu"), newForm(&config, k, "disk")}
	}
	var life context.Context
	life, p.end = context.WithCancel(context.Background())
	p.running.Go(func() { p.accept(life) })
	return p
}

// Close ends all streams.
func (p *Publisher) Close() {
	p.end()
	_ = p.listener.Close()
	p.running.Wait()
}

// Status gives the zero value if p is nil.
func (p *Publisher) Status() Status {
	if p == nil {
		return Status{}
	}
	return Status{true, p.batches.Load(), p.events.Load(), p.dropped.Load(), p.skipped.Load(), uint64(p.subscribers.Load()), p.tooSlow.Load()}
}

func (p *Publisher) accept(life context.Context) {
	for limit := socket.Descriptors(maxSubscribers, descriptorShare); life.Err() == nil; {
		conn, err := p.listener.Accept()
		switch {
		case err != nil:
			_ = sys.Sleep(life, acceptPause)
		case !p.service.Leads():
			// The subscriber tries again. Behind one address for all masters, it thus finds the leader.
			_ = conn.Close()
		case p.connections.Load() >= int64(limit):
			p.log.Warn("refused a subscriber to events, since there are as many as there may be; close some", "limit", limit)
			_ = conn.Close()
		default:
			p.connections.Add(1)
			p.running.Go(func() {
				defer p.connections.Add(-1)
				p.report(conn, p.serve(life, conn))
			})
		}
	}
}

func (p *Publisher) report(conn net.Conn, end error) {
	if behind, slow := errors.AsType[service.TooSlow](end); slow {
		p.tooSlow.Add(1)
		p.dropped.Add(uint64(behind))
		p.log.Warn("dropped a subscriber to events, which starts over when it connects again; make it quicker, or raise "+
			"--kv_events_queue_capacity", "subscriber", conn.RemoteAddr().String(), "error", end)
	} else if errors.Is(end, errNotZMTP) {
		p.log.Warn("refused a subscriber to events", "subscriber", conn.RemoteAddr().String(), "error", end)
	}
}

// serve returns why the stream has ended.
func (p *Publisher) serve(life context.Context, conn net.Conn) error {
	hangUp := func() { _ = conn.Close() }
	life, end := context.WithCancel(life)
	defer end()
	context.AfterFunc(life, hangUp)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // What has not been sent by the end is of no more use.
	}
	in := bufio.NewReader(conn)
	_ = conn.SetDeadline(time.Now().Add(subscribeTimeout))
	if err := greet(conn, in); err != nil {
		return err
	}
	if subscribed, err := awaitWish(conn, in); !subscribed {
		return err
	}
	_ = conn.SetDeadline(time.Time{})
	sub, err := p.service.Subscribe(life, cmp.Or(p.config.Capacity, defaultCapacity))
	if err != nil {
		return err
	}
	context.AfterFunc(sub.Life, hangUp)
	p.running.Go(func() {
		defer end()
		for subscribed := true; subscribed; {
			subscribed, _ = awaitWish(conn, in)
		}
	})
	p.subscribers.Add(1)
	defer p.subscribers.Add(-1)
	err = p.send(&stream{Publisher: p, to: conn}, sub)
	return cmp.Or(context.Cause(sub.Life), err)
}

func (p *Publisher) send(s *stream, sub *service.Subscription) error {
	// The subscriber may remember keys from an earlier stream.
	start := newForm(&p.config, cleared, "")
	for _, tenant := range slices.Compact(slices.Sorted(slices.Values(append(sub.Tenants, "")))) {
		s.begin(&start, []byte(tenant), 0)
	}
	for {
		if err := s.flush(); err != nil {
			return err
		}
		backlog, err := sub.Next()
		if err != nil {
			return err
		}
		for _, events := range backlog {
			for e := range events.All() {
				if err := s.add(e); err != nil {
					return err
				}
			}
		}
	}
}
