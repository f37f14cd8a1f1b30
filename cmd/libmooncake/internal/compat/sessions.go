package compat

import (
	"context"
	"strings"
	"sync"

	"github.com/mooncake/mooncake/internal/tally"
)

// maxSessions bounds what a caller that never ends its sessions can pile up.
const maxSessions = 1 << 20

var (
	errNoSession = Invalid("the key has no session; start one first, and check its result")
	errSessions  = Invalid("%d sessions are open, which is the limit; end those that are done", maxSessions)
)

// sessions holds what is open for each key, since Mooncake's calls name a session by its key.
type sessions[T any] struct {
	mu   sync.Mutex
	open map[string]T
}

// start takes the place of any earlier session of the key.
func (s *sessions[T]) start(key string, session T) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.open[key]; !open && len(s.open) >= maxSessions {
		return errSessions
	}
	if s.open == nil {
		s.open = map[string]T{}
	}
	s.open[strings.Clone(key)] = session // the key is a view of the caller's memory
	return nil
}

func (s *sessions[T]) find(key string) (T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	session, open := s.open[key]
	if !open {
		return session, errNoSession
	}
	return session, nil
}

func (s *sessions[T]) end(key string) (session T, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	session, open = s.open[key]
	delete(s.open, key)
	return session, open
}

// StartSessions starts a get session on each key, in place of any earlier one.
// It notes the value's version, so that ranges read at different times never
// come from different values.
func (c *Call) StartSessions(keys []string) error {
	for i, info := range c.client.Stat(tally.StartingGet(context.Background()), keys...) {
		err := info.Err
		if err == nil {
			err = c.store.reads.start(keys[i], info.Version)
		}
		if err != nil {
			c.store.reads.end(keys[i])
			c.fail(i, keys[i], err)
		}
	}
	return nil
}

// EndSessions ends the get sessions of those keys that have one.
func (c *Call) EndSessions(keys []string) error {
	for _, key := range keys {
		c.store.reads.end(key)
	}
	return nil
}
