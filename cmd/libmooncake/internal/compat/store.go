// Package compat makes the Go client behave as Mooncake's does, for the C library and
// so for Python: numeric codes, a log line for each failed call, settings by
// name, the local buffer's limits, sessions by key and the header of a tensor.
//
// It is a building block of libmooncake, not a stable interface.
package compat

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/setting"
)

var (
	errNotSetUp = Invalid("the store is not set up, or has been closed; call setup first and check its result")
	errSetUp    = Invalid("the store is already set up; close it first, or make another")
	errClosed   = Invalid("the store has been closed; make another")
)

// Host is what a store needs of the program around it.
type Host struct {
	Env setting.Env
	// Failed hears why a call failed, on the goroutine that made it.
	Failed func(reason string)
	// Engine returns the transfer engine that has a handle.
	Engine func(handle uint64) (*engine.Engine, error)
}

// A Store is set up once and closed once. It is safe for concurrent use.
type Store struct {
	host   Host
	strict bool // see mooncake_create_strict
	log    *slog.Logger
	logErr error // why the logger ignores the environment; fails setup

	closing context.Context
	close   context.CancelFunc
	change  sync.Mutex  // held throughout Setup and Close
	owned   []io.Closer // in the order of their start
	client  atomic.Pointer[client.Client]

	// These do not change once client is set.
	masters []string
	holder  string // the segment of the mooncake_client that the store is beside

	local      localBuffer
	registered registered
	reads      byKey[uint64] // the version that each get session reads
	uploads    byKey[*client.Upload]
}

// New returns a store that is not set up yet.
func New(host Host, strict bool) *Store {
	s := &Store{host: host, strict: strict}
	s.log, s.logErr = NewLogger(host.Env)
	s.closing, s.close = context.WithCancel(context.Background())
	return s
}

// Close ends a setup or the calls in flight, and waits for them.
func (s *Store) Close() {
	defer s.recoverTo("close", nil, new(int))
	s.close()
	s.change.Lock()
	defer s.change.Unlock()
	s.client.Store(nil)
	s.closeOwned()
}

func (s *Store) closeOwned() {
	var err error
	for _, part := range slices.Backward(s.owned) {
		err = errors.Join(err, part.Close())
	}
	if s.owned = nil; err != nil {
		s.log.Warn("the store closed, but not cleanly", "error", err)
	}
}
