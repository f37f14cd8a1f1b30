package compat

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/mooncake/mooncake/client"
)

// maxLoggedKey keeps an oversized key from flooding the log.
const maxLoggedKey = 256

// errOutage is what a strict store reports for client.ErrUnreachable. Other stores
// report a miss, as Mooncake does.
var errOutage = fmt.Errorf("%w: the key has a value, but none of its holders answers; try again later", client.ErrTransfer)

// A Call is one use of a store that is set up. Its methods store a result for
// each key, and return an error only if the call fails as a whole.
type Call struct {
	// Client serves the functions that need nothing of this package but its codes.
	Client *client.Client

	store   *Store
	results []int64

	// The keys that failed other than by missing, and the first of them.
	failed   int
	firstKey string
	firstErr error
}

// Run makes a call, logs at most one line about it, and returns its first
// negative result or 0. If body fails or panics, every result is that code.
func (s *Store) Run(name string, results []int64, body func(*Call) error) (code int) {
	defer s.recoverTo(name, results, &code)
	call := Call{store: s, Client: s.client.Load(), results: results}
	err := errNotSetUp
	if call.Client != nil {
		clear(results)
		err = body(&call)
	}
	if err != nil {
		return fill(results, s.report(name, err))
	}
	if call.failed > 0 {
		s.report(name, call.firstErr,
			"key", call.firstKey[:min(len(call.firstKey), maxLoggedKey)], "failed_keys", call.failed)
	}
	for _, result := range results {
		if result < 0 {
			return int(result)
		}
	}
	return codeOK
}

// Each records the failures among the results of a batch of keys.
func (c *Call) Each(keys []string, errs []error) {
	for i, err := range errs {
		if err != nil {
			c.fail(i, keys[i], err)
		}
	}
}

// fail records the failure of the key at index i.
func (c *Call) fail(i int, key string, err error) {
	if c.store.strict && errors.Is(err, client.ErrUnreachable) {
		err = errOutage
	}
	code := codeOf(err)
	c.results[i] = int64(code)
	// A cache gives these answers in its ordinary course, so they are not logged.
	if code == codeNotFound || code == codeNotReady || code == codeExists {
		return
	}
	if c.failed++; c.failed == 1 {
		c.firstKey, c.firstErr = key, err
	}
}

// Reject fails a call whose arguments a binding could not pass on.
func (s *Store) Reject(name, reason string) int {
	return s.report(name, invalidError(reason))
}

func (s *Store) report(name string, err error, details ...any) int {
	code := codeOf(err)
	s.host.Failed(err.Error())
	if !s.strict || code == codeInternal {
		s.log.Error(name+" failed", append([]any{"code", code, "error", err.Error()}, details...)...)
	}
	return code
}

// recoverTo turns a panic into a code. It must be deferred directly, or recover sees nothing.
func (s *Store) recoverTo(name string, results []int64, code *int) {
	if cause := recover(); cause != nil {
		err := fmt.Errorf("a bug in libmooncake: %v; please report it with this line", cause)
		*code = fill(results, s.report(name, err, "stack", string(debug.Stack())))
	}
}

func fill(results []int64, code int) int {
	for i := range results {
		results[i] = int64(code)
	}
	return code
}
