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

	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/logging"
	"github.com/mooncake/mooncake/internal/metadata"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/node"
	"github.com/mooncake/mooncake/master/internal/service"
	"github.com/mooncake/mooncake/master/internal/state"
	"github.com/mooncake/mooncake/master/internal/web"
)

const (
	// These bound a client's control calls: their size, their number at a time, and gRPC's own greeting.
	maxControlMessage = 4 << 20
	maxControlCalls   = 128
	controlGreeting   = 10 * time.Second
	// stuckAfter is how long Start and Close wait for a master that has failed. A log
	// store that has lost its disk never returns.
	stuckAfter = 2 * time.Second
)

var errStuck = errors.New("stuck")

// Master is a running master.
type Master struct {
	// Only the first is always there.
	main, pages, metadata net.Listener

	service *service.Service
	doors   *door.Server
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
	config.Logger = logging.Limit(config.Logger)
	failed, fail := context.WithCancelCause(context.Background())
	m := &Master{failed: failed}
	m.close = sync.OnceValue(func() error {
		err := m.unlessStuck(m.release)
		return cmp.Or(context.Cause(failed), err)
	})
	if err := m.unlessStuck(func() error { return m.start(config, fail) }); errors.Is(err, errStuck) {
		return nil, context.Cause(failed)
	} else if err != nil {
		return nil, errors.Join(cmp.Or(context.Cause(failed), err), m.release())
	}
	return m, nil
}

func (m *Master) start(config Config, fail func(error)) (err error) {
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
		if config.DataDir, err = defaultDataDir(m.main.Addr().(*net.TCPAddr).Port); err != nil {
			return err
		}
	}
	control := door.NewListener(m.main.Addr())
	m.service, err = service.Start(service.Config{
		State: state.Config{LeaseTTL: config.LeaseTTL, ClientTTL: config.ClientTTL, SoftPinTTL: config.SoftPinTTL,
			MaxSoftPinTTL: config.MaxSoftPinTTL, EvictSoftPinned: config.EvictSoftPinned, RepairRate: config.RepairRate,
			EvictionPolicy: config.EvictionPolicy, EvictionHighWatermark: config.EvictionHighWatermark, EvictionRatio: config.EvictionRatio,
			MaxKeys: config.MaxKeys,
			Offload: state.Offload{Refused: !config.Offload, OnEvict: config.OffloadOnEvict, Wait: config.OffloadWait,
				TTL: config.OffloadTTL, PromoteAfter: uint8(config.PromoteAfter)}},
		Node: node.Config{Dir: config.DataDir, SyncAlways: config.SyncAlways, Fail: fail,
			Security: config.Security, Logger: config.Logger},
		Peers:         slices.Compact(slices.Sorted(slices.Values(config.Peers))),
		SnapshotAfter: config.SnapshotAfter,
	})
	if err != nil {
		return err
	}
	m.grpc = grpc.NewServer(grpc.WaitForHandlers(true), grpc.MaxRecvMsgSize(maxControlMessage),
		grpc.MaxConcurrentStreams(maxControlCalls), grpc.ConnectionTimeout(controlGreeting),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: door.IdleTimeout}))
	pb.RegisterControlServer(m.grpc, m.service.Control())
	go func() { _ = m.grpc.Serve(control) }()
	m.doors = door.Serve(m.main, door.Handlers{
		door.Control: control.Handle, door.Raft: m.service.ServeRaft, door.Lane: m.service.ServeLane,
	}, config.Security, config.Logger)
	m.serveHTTP(config, m.pages, web.Handler(m.service))
	m.serveHTTP(config, m.metadata, metadata.Handler())
	config.Logger.Info("master started", "address", m.Addr(), "http", m.HTTPAddr(), "data_dir", config.DataDir)
	return nil
}

func listen(address, flag string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", address)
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
// data folder keeps the cache for the next start.
func (m *Master) Close() error { return m.close() }

// unlessStuck runs step, and leaves it behind if the master fails and it does not end.
func (m *Master) unlessStuck(step func() error) error {
	done := make(chan error, 1)
	go func() { done <- step() }()
	select {
	case err := <-done:
		return err
	case <-m.failed.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(stuckAfter):
		return errStuck
	}
}

func (m *Master) release() (err error) {
	for _, server := range m.http {
		_ = server.Close()
	}
	if m.service != nil {
		err = m.service.Close() // It closes the lanes, which the doors wait for.
		m.grpc.Stop()
		m.doors.Close()
	}
	for _, listener := range []net.Listener{m.main, m.pages, m.metadata} {
		if listener != nil {
			_ = listener.Close()
		}
	}
	return err
}
