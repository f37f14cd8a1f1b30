// This file writes one subscriber's messages, as Mooncake's stream has them. docs/routers.md lists the fields.

package events

import (
	"encoding/binary"
	"io"
	"time"
	"unicode/utf8"

	"github.com/tinylib/msgp/msgp"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

const (
	maxBatch = 64
	// flushAt is how many bytes are worth a write of their own.
	flushAt = 128 << 10
)

type kind int

const (
	stored kind = iota
	removed
	cleared
)

// form is the fields that all events of one kind and medium share, encoded.
type form struct {
	fields  uint32
	encoded []byte
}

// add takes a string, for which empty means nil, or any other value that msgpack has.
func (f *form) add(name string, value any) {
	if value == "" {
		value = nil
	}
	f.fields++
	f.encoded, _ = msgp.AppendIntf(msgp.AppendString(f.encoded, name), value)
}

func newForm(config *Config, k kind, medium string) (f form) {
	f.add("event_type", [...]string{"stored", "removed", "cleared"}[k])
	f.add("model_name", config.ModelName)
	if config.BlockSize > 0 {
		f.add("block_size", config.BlockSize)
	} else {
		f.add("block_size", nil)
	}
	f.add("additional_salt", config.Salt)
	f.add("lora_name", config.LoRAName)
	f.add("backend_id", config.BackendID)
	f.add("medium", medium)
	f.add("dp_rank", config.DPRank)
	if k != cleared {
		f.add("seq_hashes", []any{})
		f.add("base_block_idx", nil)
	}
	if k == stored {
		f.add("session_id", nil)
		f.add("parent_hash", nil)
		f.add("token_ids", nil)
	}
	if config.OmitLegacy {
		return f
	}
	f.add("type", [...]string{"BlockStored", "BlockRemoved", "AllBlocksCleared"}[k])
	if k != cleared {
		f.add("block_hashes", []any{})
	}
	if k == stored {
		f.add("parent_block_hash", nil)
	}
	return f
}

// stream numbers its messages and events from 1, whatever other subscribers have been sent.
type stream struct {
	*Publisher
	to               io.Writer
	sequence, lastID uint64
	now              int64 // in Unix milliseconds, as of the batch's first event

	batch   []byte
	inBatch uint32
	head    []byte // scratch space
	out     []byte
}

// begin starts an event, which needs so many more fields.
func (s *stream) begin(f *form, tenant []byte, more uint32) {
	if s.inBatch == maxBatch {
		s.endBatch()
	}
	if s.inBatch == 0 {
		s.now = time.Now().UnixMilli()
	}
	s.inBatch, s.lastID = s.inBatch+1, s.lastID+1
	b := append(msgp.AppendMapHeader(s.batch, f.fields+3+more), f.encoded...)
	b = msgp.AppendUint64(msgp.AppendString(b, "event_id"), s.lastID)
	b = msgp.AppendInt64(msgp.AppendString(b, "timestamp"), s.now)
	s.batch = msgp.AppendString(msgp.AppendString(b, "tenant_id"), wire.TenantID(string(tenant)))
}

// add skips a key that is not text. A subscriber would fail to decode it, and lose the whole batch.
func (s *stream) add(e state.Event) error {
	if s.config.OmitKeys || !utf8.Valid(e.Key) {
		s.skipped.Add(1)
		return nil
	}
	s.begin(&s.forms[wire.Flag(e.Removed)][wire.Flag(e.Medium == state.Disk)], e.Tenant, 2)
	s.batch = msgp.AppendString(msgp.AppendStringFromBytes(msgp.AppendString(s.batch, "object_key"), e.Key), "group_id")
	if len(e.Group) > 0 && utf8.Valid(e.Group) {
		s.batch = msgp.AppendStringFromBytes(s.batch, e.Group)
	} else {
		s.batch = msgp.AppendNil(s.batch)
	}
	if len(s.out) >= flushAt {
		return s.write()
	}
	return nil
}

func (s *stream) endBatch() {
	s.sequence++
	s.batches.Add(1)
	s.events.Add(uint64(s.inBatch))
	s.out = appendFrame(appendFrame(s.out, hasMore, nil), hasMore, binary.BigEndian.AppendUint64(s.head[:0], s.sequence))
	s.head = msgp.AppendArrayHeader(msgp.AppendInt64(msgp.AppendArrayHeader(s.head[:0], 3), s.now), s.inBatch)
	s.batch = msgp.AppendInt(s.batch, s.config.DPRank)
	s.out = binary.BigEndian.AppendUint64(append(s.out, isLong), uint64(len(s.head)+len(s.batch)))
	s.out, s.batch, s.inBatch = append(append(s.out, s.head...), s.batch...), s.batch[:0], 0
}

func (s *stream) flush() error {
	if s.inBatch > 0 {
		s.endBatch()
	}
	return s.write()
}

func (s *stream) write() (err error) {
	if len(s.out) > 0 {
		_, err = s.to.Write(s.out)
	}
	s.out = s.out[:0]
	return err
}
