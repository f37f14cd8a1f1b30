// This file records existence checks for `mooncakectl record`, for as long as that keeps asking for them.

package service

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

const (
	// A recording ends when nobody has asked for it for recordingIdle.
	recordingIdle = 3 * time.Second
	// maxRecorded bounds the bytes that wait, counting recordedOverhead more for each key and each check.
	maxRecorded      = 32 << 20
	recordedOverhead = 32
	maxSalt          = 64
)

type recording struct {
	salt  []byte
	timer *time.Timer

	mu      sys.Mutex
	checks  []check
	bytes   int
	dropped uint64
}

// check keeps a request's keys as they came. They are hashed later, off the path of lookups.
type check struct {
	tenant string
	keys   *wire.Keys
}

func (r *recording) note(tenant string, lookup *wire.Lookup) {
	if r == nil || lookup.Purpose != wire.Lookup_PURPOSE_EXISTS || lookup.Keys.Len() == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bytes > maxRecorded {
		r.dropped++
		return
	}
	r.checks, r.bytes = append(r.checks, check{tenant, lookup.Keys}), r.bytes+len(lookup.Keys.Data)+recordedOverhead*(1+lookup.Keys.Len())
}

func (c control) Record(_ context.Context, request *wire.RecordRequest) (*wire.Recorded, error) {
	var r *recording
	err := c.s.read(func(*state.Leader, sys.Time) (bool, error) {
		switch r = c.s.recording.Load(); {
		case len(request.Salt) > maxSalt:
			return true, fmt.Errorf("%w: a salt has at most %d bytes", state.ErrInvalid, maxSalt)
		case r == nil:
			r = &recording{salt: request.Salt}
			r.timer = time.AfterFunc(recordingIdle, func() { c.s.recording.CompareAndSwap(r, nil) })
			c.s.recording.Store(r)
		case !bytes.Equal(r.salt, request.Salt):
			return true, fmt.Errorf("another recording is under way; try again %v after it has ended", recordingIdle)
		}
		r.timer.Reset(recordingIdle)
		return true, nil
	})
	if err != nil {
		return nil, toStatus(err)
	}
	return r.take(), nil
}

func (r *recording) take() *wire.Recorded {
	r.mu.Lock()
	checks, recorded := r.checks, &wire.Recorded{Dropped: r.dropped}
	r.checks, r.bytes, r.dropped = nil, 0, 0
	r.mu.Unlock()
	var salted []byte
	for _, c := range checks {
		for _, key := range c.keys.All() {
			salted = append(wire.AppendBytes(append(salted[:0], r.salt...), c.tenant), key...)
			sum := sha256.Sum256(salted)
			recorded.Hashes = append(recorded.Hashes, binary.LittleEndian.Uint64(sum[:]))
		}
		recorded.Counts = append(recorded.Counts, uint32(c.keys.Len()))
	}
	return recorded
}
