package compat

import (
	"context"
	"strings"
	"sync"
)

// maxSessions bounds what a caller that never ends its sessions can pile up.
const maxSessions = 1 << 20

var (
	errNoSession = Invalid("the key has no session; start one first, and check its result")
	errSessions  = Invalid("%d sessions are open, which is the limit; end those that are done", maxSessions)
)

// byKey holds the ranged read or the upload that is open for each key. Mooncake calls
// them get and put sessions, and names each by its key.
type byKey[T any] struct {
	mu   sync.Mutex
	open map[string]T
}

// start replaces any earlier entry of the key.
func (s *byKey[T]) start(key string, entry T) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.open[key]; !open && len(s.open) >= maxSessions {
		return errSessions
	}
	if s.open == nil {
		s.open = map[string]T{}
	}
	s.open[strings.Clone(key)] = entry // the key is a view of the caller's memory
	return nil
}

func (s *byKey[T]) find(key string) (T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, open := s.open[key]
	if !open {
		return entry, errNoSession
	}
	return entry, nil
}

func (s *byKey[T]) end(key string) (entry T, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, open = s.open[key]
	delete(s.open, key)
	return entry, open
}

// StartSessions starts a get session on each key, in place of any earlier one.
// It notes the value's version, so that ranges read at different times never
// come from different values.
func (c *Call) StartSessions(keys []string) error {
	for i, info := range c.Client.StatForRead(context.Background(), keys...) {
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
