package compat

import (
	"context"
	"strings"
	"sync"
)

// maxSessions bounds what a caller that never ends its sessions can pile up.
const maxSessions = 1 << 20

var (
	errNoSession = Invalid("the key has no get session; start one first, and check its result")
	errSessions  = Invalid("%d get sessions are open, which is the limit; end those that are done", maxSessions)
)

// sessions remembers which version of a key each get session reads, so that
// ranges read at different times never come from different values.
type sessions struct {
	mu       sync.Mutex
	versions map[string]uint64
}

func (s *sessions) start(key string, version uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.versions[key]; !open && len(s.versions) >= maxSessions {
		return errSessions
	}
	if s.versions == nil {
		s.versions = map[string]uint64{}
	}
	s.versions[strings.Clone(key)] = version // the key is a view of the caller's memory
	return nil
}

func (s *sessions) version(key string) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	version, open := s.versions[key]
	if !open {
		return 0, errNoSession
	}
	return version, nil
}

func (s *sessions) end(keys ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.versions, key)
	}
}

// StartSessions starts a get session on each key, in place of any earlier one.
func (c *Call) StartSessions(keys []string) error {
	for i, info := range c.client.Stat(context.Background(), keys...) {
		err := info.Err
		if err == nil {
			err = c.store.sessions.start(keys[i], info.Version)
		}
		if err != nil {
			c.store.sessions.end(keys[i])
			c.fail(i, keys[i], err)
		}
	}
	return nil
}

// EndSessions ends the get sessions of those keys that have one.
func (c *Call) EndSessions(keys []string) error {
	c.store.sessions.end(keys...)
	return nil
}
