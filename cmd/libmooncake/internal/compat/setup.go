package compat

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/endpoint"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/master"
	"github.com/mooncake/mooncake/security"
)

// tryTimeout is how long each of several tries at setup waits for a master.
const tryTimeout = 4 * time.Second

// A Way is how a store finds its pool.
type Way int

const (
	// Joining asks the master that the settings name.
	Joining Way = iota
	// Embedding starts a master that lasts as long as the store.
	Embedding
	// Beside asks a mooncake_client, and prefers its segment.
	Beside
)

// Setup joins a pool with the settings, given as name, value, name and so on.
func (s *Store) Setup(way Way, pairs []string) (code int) {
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
	settings, err := parseSettings(way, pairs, s.host)
	// This comes first, since a misspelt name may be why the rest fails or waits.
	if len(settings.ignored) > 0 {
		s.log.Warn("ignoring settings that are unknown or not offered; check their spelling, or leave them out",
			"settings", settings.ignored)
	}
	sec := &settings.Engine.Security
	if err == nil {
		err = sec.ReadEnv(s.host.Env)
	}
	if err == nil && way == Embedding {
		settings.Masters, err = s.embedMaster(*sec)
	}
	if err != nil {
		return s.report("setup", Invalid("%v", err))
	}
	c, code := s.open(settings)
	if code != codeOK {
		s.holder = "" // The next setup may not be beside it.
		s.closeOwned()
		return code
	}
	s.owned = append(s.owned, c)
	if settings.HTTP {
		// The ranks on a host get the same settings, and only one can have the port.
		if server, err := endpoint.ServeHTTP(settings.HTTPAddress(), c, *sec); err != nil {
			s.log.Warn("going on without the client's HTTP server", "error", err)
		} else {
			s.owned = append(s.owned, server)
		}
	}
	s.local.size.Store(settings.localBufferSize)
	s.client.Store(c)
	return codeOK
}

// open joins the pool, and tries again while no master answers. It logs that at the
// first try, so that nobody waits in silence, and not again when it gives up.
func (s *Store) open(settings settings) (*client.Client, int) {
	if s.strict || settings.beside != "" {
		settings.tries = 1
	}
	for try := 1; ; try++ {
		c, err := s.tryOpen(settings)
		switch {
		case err == nil:
			if try > 1 {
				s.log.Info("setup reached the master", "try", try)
			}
			return c, codeOK
		case s.closing.Err() != nil:
			s.host.Failed(errClosed.Error())
			return nil, codeInvalid
		case s.strict:
			return nil, s.report("setup", err)
		}
		s.host.Failed(err.Error())
		unreachable := codeOf(err) == codeUnavailable
		code := codeInvalid
		if !settings.fixedPort && (unreachable || errors.Is(err, engine.ErrProtocol)) {
			code = codeInternal
		}
		switch {
		case !unreachable || settings.beside != "":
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

func (s *Store) tryOpen(settings settings) (_ *client.Client, err error) {
	asking, config := s.closing, settings.Config
	var patience time.Duration
	if settings.tries > 1 {
		var cancel context.CancelFunc
		patience = tryTimeout
		asking, cancel = context.WithTimeout(asking, patience)
		defer cancel()
	}
	if settings.beside != "" {
		if config, s.holder, err = endpoint.AskStandalone(asking, settings.beside, config.Engine.Security); err != nil {
			return nil, err
		}
	}
	if err := config.ReadEnv(s.host.Env); err != nil {
		return nil, err
	}
	config.Logger, config.ConnectTimeout, s.masters = s.log, patience, config.Masters
	return client.Open(s.closing, config)
}

// embedMaster starts a master on loopback, and returns its address.
func (s *Store) embedMaster(sec security.Config) ([]string, error) {
	parent, _ := s.host.Env("TMPDIR")
	folder, err := os.MkdirTemp(parent, "mooncake-")
	if err != nil {
		return nil, fmt.Errorf("the embedded master has no data folder: %w; set TMPDIR to a folder that is writable", err)
	}
	s.owned = append(s.owned, temporary(folder))
	config := master.DefaultConfig()
	config.Address, config.HTTPAddress, config.DataDir, config.Logger = "127.0.0.1:0", "", folder, s.log
	config.Security = sec
	m, err := master.Start(config)
	if err != nil {
		s.closeOwned()
		return nil, fmt.Errorf("the embedded master: %w", err)
	}
	s.owned = append(s.owned, m)
	return []string{m.Addr()}, nil
}

// temporary is a folder that goes when it is closed.
type temporary string

func (t temporary) Close() error { return os.RemoveAll(string(t)) }
