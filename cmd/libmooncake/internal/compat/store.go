// Package compat gives the Go client Mooncake's manners, for the C library and
// so for Python: numeric codes, a log line for each failed call, settings by
// name, the local buffer's limits and get sessions.
//
// It is a building block of libmooncake, not a stable interface.
package compat

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/logging"
	"github.com/mooncake/mooncake/internal/setting"
)

// tryTimeout is how long each of several tries at setup waits for a master.
const tryTimeout = 4 * time.Second

var (
	errNotSetUp = Invalid("the store is not set up, or has been closed; call setup first and check its result")
	errSetUp    = Invalid("the store is already set up; close it first, or make another")
	errClosed   = Invalid("the store has been closed; make another")
)

// A Store is set up once and closed once. It is safe for concurrent use.
type Store struct {
	env    setting.Env
	log    *slog.Logger
	logErr error // why the logger ignores the environment; fails setup

	closing context.Context
	close   context.CancelFunc
	change  sync.Mutex // held throughout Setup and Close
	client  atomic.Pointer[client.Client]

	local    localBuffer
	sessions sessions
}

// New returns a store that is not set up yet.
func New(env setting.Env) *Store {
	s := &Store{env: env}
	if s.log, s.logErr = logging.New(stderr{}, env); s.logErr != nil {
		s.log, _ = logging.New(stderr{}, func(string) (string, bool) { return "", false })
	}
	s.closing, s.close = context.WithCancel(context.Background())
	return s
}

// stderr stands in for os.Stderr, which ends the program when its pipe breaks.
// That choice belongs to the host program.
type stderr struct{}

func (stderr) Write(line []byte) (int, error) { return unix.Write(unix.Stderr, line) }

// Setup joins the pool with the settings, given as name, value, name and so on.
func (s *Store) Setup(pairs []string) (code int) {
	defer s.recoverTo("setup", nil, &code)
	s.change.Lock()
	defer s.change.Unlock()
	switch {
	case s.closing.Err() != nil:
		return s.report("setup", errClosed)
	case s.client.Load() != nil:
		return s.report("setup", errSetUp)
	case s.logErr != nil:
		return s.report("setup", Invalid("%v", s.logErr))
	}
	settings, err := parseSettings(pairs, s.env)
	if err != nil {
		return s.report("setup", Invalid("%v", err))
	}
	settings.client.Logger = s.log
	c, code := s.open(settings)
	if code != codeOK {
		return code
	}
	if len(settings.ignored) > 0 {
		s.log.Warn("ignoring settings that are unknown or not offered; check their spelling, or leave them out",
			"settings", settings.ignored)
	}
	s.local.size.Store(settings.localBufferSize)
	s.client.Store(c)
	return codeOK
}

// open logs a failure at the first try, so that nobody waits in silence, and
// not again when it gives up for the same reason.
func (s *Store) open(settings settings) (*client.Client, int) {
	for try := 1; ; try++ {
		c, err := s.tryOpen(settings)
		switch {
		case err == nil:
			if try > 1 {
				s.log.Info("setup reached the master", "try", try)
			}
			return c, codeOK
		case s.closing.Err() != nil:
			return nil, codeInvalid
		}
		unreachable := codeOf(err) == codeUnavailable
		code := codeInvalid
		if !settings.fixedPort && (unreachable || errors.Is(err, engine.ErrProtocol)) {
			code = codeInternal
		}
		switch {
		case !unreachable:
			s.log.Error("setup failed", "code", code, "error", err)
			return nil, code
		case try == 1:
			s.log.Error("setup cannot reach the master", "tries_left", settings.tries-1, "error", err)
		}
		if try >= settings.tries {
			return nil, code
		}
	}
}

func (s *Store) tryOpen(settings settings) (*client.Client, error) {
	ctx := s.closing
	if settings.tries > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, tryTimeout)
		defer cancel()
	}
	return client.Open(ctx, settings.client)
}

// Close ends a setup or the calls in flight, and waits for them.
func (s *Store) Close() {
	defer s.recoverTo("close", nil, new(int))
	s.close()
	s.change.Lock()
	defer s.change.Unlock()
	if c := s.client.Swap(nil); c != nil {
		if err := c.Close(); err != nil {
			s.log.Warn("the store closed, but not cleanly", "error", err)
		}
	}
}
