// Package transfer makes engine.Transfers behave as Mooncake's transfer
// engine does, for the C library and so for Python: numeric codes, a log line for each
// failed call, transfers by id and managed buffers.
//
// It is a building block of libmooncake, not a stable interface.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/setting"
)

// The codes of mooncake_engine.h.
const (
	codeOK            = 0
	codePending       = 1
	codeFailed        = -1
	codeTimedOut      = -2
	codeNotRegistered = -3
	codeOverlap       = -7
	codeUnreachable   = -102
)

// probeTimeout is shorter than a transfer's timeout, since a caller probes to get a quick answer.
const probeTimeout = 5 * time.Second

var (
	errNotOpen     = errors.New("the transfer engine is not initialized, or has been closed; call initialize first and check its result")
	errUnreachable = errors.New("the peer is unreachable")
)

// An Engine is opened once, before it is shared, and is then safe for concurrent use.
type Engine struct {
	env    setting.Env
	log    *slog.Logger
	logErr error // why the logger ignores the environment; fails Open

	transfers *engine.Transfers // nil unless Open succeeded
	life      context.Context
	end       context.CancelFunc
	closeOnce sync.Once

	mu      sync.Mutex
	managed map[uintptr][]byte
	pending map[uint64]*pending
	lastID  uint64
}

// New returns an engine that fails every call until it is opened.
func New(env setting.Env) *Engine {
	e := &Engine{env: env, managed: map[uintptr][]byte{}, pending: map[uint64]*pending{}}
	e.log, e.logErr = compat.NewLogger(env)
	e.life, e.end = context.WithCancel(context.Background())
	return e
}

// Open takes the arguments of Mooncake's initialize, and reports whether it succeeded.
func (e *Engine) Open(name, metadata, protocol, devices string) bool {
	return e.guard("initialize", func() error {
		cfg, err := e.configure(name, strings.TrimSpace(metadata), strings.ToLower(strings.TrimSpace(protocol)), devices)
		if err == nil {
			e.transfers, err = engine.OpenTransfers(e.life, cfg)
		}
		return err
	}) == codeOK
}

func (e *Engine) configure(name, metadata, protocol, devices string) (cfg engine.TransferConfig, err error) {
	cfg.Engine = engine.Config{Devices: setting.ParseList(devices), Logger: e.log}
	switch {
	case e.logErr != nil:
		return cfg, e.logErr
	case strings.TrimSpace(name) == "":
		return cfg, errors.New("local_hostname is empty; give the address that peers reach this process at")
	case metadata == "":
		return cfg, errors.New("metadata_server is empty; give P2PHANDSHAKE, or a URL such as http://host:8080/metadata")
	case !strings.EqualFold(metadata, "P2PHANDSHAKE"):
		cfg.Metadata, cfg.Name = metadata, name
	default:
		if cfg.Engine.Host, _, err = net.SplitHostPort(strings.TrimSpace(name)); err != nil {
			cfg.Engine.Host = name
		}
	}
	if err := cfg.ReadEnv(e.env); err != nil {
		return cfg, err
	}
	if protocol != "" && protocol != string(engine.PathTCP) && protocol != string(engine.PathRDMA) {
		e.log.Warn("the protocol is not offered; RDMA is used where there is a device, and otherwise TCP", "protocol", protocol)
	}
	// As in Mooncake, a host that has a NIC uses it whatever the protocol says.
	nics, _ := os.ReadDir("/sys/class/infiniband")
	if cfg.Engine.Force != engine.PathTCP && (protocol == string(engine.PathRDMA) || len(nics) > 0) {
		cfg.Engine.Protocol = string(engine.PathRDMA)
	}
	return cfg, nil
}

// Shared returns the engine beneath, or nil if it is not open.
func (e *Engine) Shared() *engine.Engine {
	if e.transfers == nil || e.life.Err() != nil {
		return nil
	}
	return e.transfers.Engine()
}

// Run makes a call on an open engine, logs at most one line about it, and returns its code.
func (e *Engine) Run(name string, body func(*Engine) error) int {
	if e.Shared() == nil {
		// The caller takes its memory back after a failure, so wait for a Close that is under way.
		e.Close()
		return e.Report(name, errNotOpen)
	}
	return e.guard(name, func() error { return body(e) })
}

// guard returns the code of body's error, or of its panic. One that reached C would end the host program.
func (e *Engine) guard(name string, body func() error) (code int) {
	defer func() {
		if cause := recover(); cause != nil {
			code = e.Report(name, fmt.Errorf("a bug in libmooncake: %v; please report it with this line: %s", cause, debug.Stack()))
		}
	}()
	return e.Report(name, body())
}

// Report logs the failure of a call, if it failed, and returns its code.
func (e *Engine) Report(name string, err error) int {
	code := codeFailed
	switch {
	case err == nil:
		return codeOK
	case errors.Is(err, errUnreachable):
		code = codeUnreachable
	case errors.Is(err, context.DeadlineExceeded):
		code = codeTimedOut
	case errors.Is(err, engine.ErrOverlap):
		code = codeOverlap
	case errors.Is(err, engine.ErrNotRegistered):
		code = codeNotRegistered
	}
	e.log.Error(name+" failed", "error", err.Error())
	return code
}

// Port returns the port that the engine listens on.
func (e *Engine) Port() (int, error) {
	_, port, _ := net.SplitHostPort(e.transfers.Engine().Addr())
	return strconv.Atoi(port)
}

// Probe returns the address of a peer's oldest buffer, or 0 if it has none.
func (e *Engine) Probe(peer string) (first uint64, err error) {
	ctx, cancel := context.WithTimeout(e.life, probeTimeout)
	defer cancel()
	buffers, err := e.transfers.Buffers(ctx, peer)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", errUnreachable, err)
	}
	if len(buffers) > 0 {
		first = buffers[0].Address
	}
	return first, nil
}

// Close returns when no transfer and no peer touches any memory.
func (e *Engine) Close() {
	if e.transfers == nil {
		return
	}
	e.closeOnce.Do(func() {
		e.guard("close", func() error {
			e.end()
			if err := e.transfers.Close(); err != nil {
				e.log.Warn("the transfer engine closed, but its name stays until another takes it", "error", err)
			}
			e.mu.Lock()
			defer e.mu.Unlock()
			for _, buf := range e.managed {
				_ = unix.Munmap(buf)
			}
			clear(e.managed)
			return nil
		})
	})
}
