// Package master runs the server that knows where every value is. Values never
// pass through it.
package master

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/events"
	"github.com/mooncake/mooncake/master/internal/node"
	"github.com/mooncake/mooncake/master/internal/service"
	"github.com/mooncake/mooncake/master/internal/state"
	"github.com/mooncake/mooncake/master/internal/web"
)

const (
	// These limit a client's gRPC calls: how many run at a time, and how long gRPC's handshake may take.
	maxControlCalls = 128
	controlGreeting = 10 * time.Second
	// controlIdle is how long a gRPC connection is kept without a call. Most clients make none after they have
	// joined. Those of release 0.1.0 send their heartbeats on it, and so keep it.
	controlIdle = 2 * time.Second
	// stuckAfter is how long Start and Close wait for a master that has failed, or whose disk
	// has stalled. A log store that has lost its disk never returns.
	stuckAfter = 2 * time.Second
	stuckLooks = 20
)

var errStuck = errors.New("the disk of the data folder does not answer, so the master stops as if it had been killed")

// Master is a running master.
type Master struct {
	// All but main are nil if they are turned off.
	main, pages, metadata, subscribers net.Listener
	publisher                          *events.Publisher

	service *service.Server
	port    *socket.Server
	grpc    *grpc.Server
	http    []*http.Server

	failed context.Context
	close  func() error
}

// Start starts a master. It listens at once, and serves once it or another
// member has been elected, which clients wait for.
func Start(config Config) (*Master, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	config.Logger = observe.LimitLog(config.Logger)
	if config.EvictionPolicy == state.NoEviction && (config.EvictionRatio > 0 || 0 < config.EvictionHighWatermark && config.EvictionHighWatermark < 1) {
		config.Logger.Warn("ignoring --eviction_high_watermark_ratio and --eviction_ratio, since --eviction_policy=none evicts nothing")
	}
	if config.EvictionPolicy == state.NoEviction && config.Quotas.AtQuota == state.Borrow {
		config.Logger.Warn("ignoring --tenant_at_quota=borrow, since --eviction_policy=none could not take the room back")
	}
	failed, fail := context.WithCancelCause(context.Background())
	m := &Master{failed: failed}
	m.close = sync.OnceValue(func() error {
		err := unlessStuck(m.release, func() bool { return failed.Err() != nil || m.service.Role().Stalled() })
		m.stopListening() // A process cannot end while a thread waits for the disk, and would keep its ports.
		return cmp.Or(context.Cause(failed), err)
	})
	err := unlessStuck(func() error { return m.start(config, fail) }, func() bool { return failed.Err() != nil })
	if errors.Is(err, errStuck) {
		return nil, context.Cause(failed)
	} else if err != nil {
		return nil, errors.Join(cmp.Or(context.Cause(failed), err), m.release())
	}
	return m, nil
}

func (m *Master) start(config Config, fail func(error)) error {
	quotas, err := config.Quotas.enforcement()
	if err != nil {
		return err
	}
	var readPolicy func() (map[string]uint64, error)
	if quotas.On() {
		readPolicy = config.Quotas.read
	}
	stream := events.Config(config.Events)
	streamAddress, err := stream.Address()
	if err != nil {
		return err
	}
	if m.subscribers, err = listen(streamAddress, "--kv_events_bind_endpoint"); err != nil {
		return err
	}
	if m.main, err = listen(cmp.Or(config.Address, DefaultConfig().Address), "--rpc_port"); err != nil {
		return err
	}
	if m.pages, err = listen(config.HTTPAddress, "--metrics_port"); err != nil {
		return err
	}
	if m.metadata, err = listen(config.MetadataAddress, "--http_metadata_server_port"); err != nil {
		return err
	}
	if config.DataDir == "" {
		if config.DataDir, err = config.chooseDataDir(m.main.Addr().(*net.TCPAddr).Port); err != nil {
			return err
		}
	}
	control := socket.NewListener(m.main.Addr())
	m.service, err = service.Start(service.Config{
		State: state.Config{LeaseTTL: config.LeaseTTL, ClientTTL: config.ClientTTL, SoftPinTTL: config.SoftPinTTL,
			MaxSoftPinTTL: config.MaxSoftPinTTL, EvictSoftPinned: config.EvictSoftPinned, RepairRate: config.RepairRate,
			EvictionPolicy: config.EvictionPolicy, EvictionHighWatermark: config.EvictionHighWatermark, EvictionRatio: config.EvictionRatio,
			MaxKeys: config.MaxKeys, Quotas: quotas,
			Offload: state.Offload{Refused: !config.Offload, OnEvict: config.OffloadOnEvict, Wait: config.OffloadWait,
				TTL: config.OffloadTTL, PromoteAfter: uint8(config.PromoteAfter)}},
		SnapshotAfter: config.SnapshotAfter, ResetAtEntry: config.ResetAtEntry, Now: sys.Now, Logger: config.Logger, ReadPolicy: readPolicy,
		Fail: func(err error) { fail(fmt.Errorf("%s: %w", config.DataDir, err)) },
	}, node.Config{Dir: config.DataDir, StartEmpty: config.StartEmpty, SyncAlways: config.SyncAlways, Fail: fail,
		Security: config.Security, Logger: config.Logger}, slices.Compact(slices.Sorted(slices.Values(config.Peers))))
	if err != nil {
		return err
	}
	m.grpc = grpc.NewServer(grpc.WaitForHandlers(true), grpc.MaxRecvMsgSize(wire.MaxControlRequest),
		grpc.MaxConcurrentStreams(maxControlCalls), grpc.ConnectionTimeout(controlGreeting),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: controlIdle}),
		grpc.ChainUnaryInterceptor(m.service.LimitClients(socket.MaxClients())))
	wire.RegisterControlServer(m.grpc, m.service.Control())
	go func() { _ = m.grpc.Serve(control) }()
	m.port = socket.ServeMaster(m.main, m.service.Handlers(control.Handle), config.Security, config.Logger)
	if m.subscribers != nil {
		m.publisher = events.Start(m.subscribers, stream, m.service.Service, config.Logger)
		if config.Security.Token != "" || config.Security.TLS != nil {
			config.Logger.Warn("neither the token nor TLS guards the event stream, which shows every key to whoever connects; "+
				"keep its port to the routers", "address", m.subscribers.Addr().String())
		}
	}
	m.serveHTTP(config, m.pages, web.Handler(m.service, m.publisher))
	m.serveHTTP(config, m.metadata, httpserve.Metadata())
	config.Logger.Info("master started", "address", m.Addr(), "http", m.HTTPAddr(), "data_dir", config.DataDir,
		"default_kv_lease_ttl", config.LeaseTTL, "client_ttl", config.ClientTTL)
	return nil
}

func listen(address, flag string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := sys.Listen(address)
	if err != nil {
		return nil, fmt.Errorf("%w; stop what uses that address, or choose another (%s)", err, flag)
	}
	return listener, nil
}

func (m *Master) serveHTTP(config Config, listener net.Listener, handler http.Handler) {
	if listener != nil {
		m.http = append(m.http, httpserve.Start(listener, handler, config.Security, config.Logger))
	}
}

// Addr is the address that the master listens on for clients.
func (m *Master) Addr() string { return m.main.Addr().String() }

// HTTPAddr is the address of the HTTP routes, or "" if they are off.
func (m *Master) HTTPAddr() string {
	if m.pages == nil {
		return ""
	}
	return m.pages.Addr().String()
}

// Failed is closed when the master can no longer serve, as when its disk is
// full. Close then returns the reason.
func (m *Master) Failed() <-chan struct{} { return m.failed.Done() }

// Close stops the master, which first hands the leadership on. Its
// data folder keeps the cache for the next start. If the folder's disk hangs, Close returns
// an error within seconds, and the folder stays locked until the disk answers.
func (m *Master) Close() error { return m.close() }

// unlessStuck runs step. Once troubled has held for stuckAfter, it returns errStuck and leaves step running.
func unlessStuck(step func() error, troubled func() bool) error {
	done := make(chan error, 1)
	go func() { done <- step() }()
	for looks := 0; looks < stuckLooks; {
		select {
		case err := <-done:
			return err
		case <-time.After(stuckAfter / stuckLooks):
		}
		if looks++; !troubled() {
			looks = 0
		}
	}
	return errStuck
}

func (m *Master) release() (err error) {
	for _, server := range m.http {
		_ = server.Close()
	}
	if m.publisher != nil {
		m.publisher.Close()
	}
	if m.service != nil {
		err = m.service.Close() // It closes the lanes, which the port's Close waits for.
		m.grpc.Stop()
		m.port.Close()
	}
	m.stopListening()
	return err
}

func (m *Master) stopListening() {
	for _, listener := range []net.Listener{m.main, m.pages, m.metadata, m.subscribers} {
		if listener != nil {
			_ = listener.Close()
		}
	}
}
