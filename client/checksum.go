package client

import (
	"context"
	"fmt"

	"github.com/mooncake/mooncake/internal/crc"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

const auditPiece = 1 << 20

// checksum is the CRC-32C of the first size bytes of the slices, which may be a GPU's.
func checksum(slices [][]byte, size uint64) (sum uint32, err error) {
	var value [][]byte
	for _, s := range slices {
		s = s[:min(uint64(len(s)), size)]
		value, size = append(value, s), size-uint64(len(s))
	}
	fault := sys.CatchFault(func() { err = gpu.Visit(value, func(b []byte) { sum = crc.Update(sum, b) }) })
	if fault != nil {
		return 0, errBadMemory
	} else if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrTransfer, err)
	}
	return sum, nil
}

// compareChecksum returns ErrChecksum if a value has a checksum and the slices, which hold the whole value, do
// not match it.
func compareChecksum(o *wire.Object, slices [][]byte) error {
	if !o.HasChecksum {
		return nil
	}
	sum, err := checksum(slices, o.Size())
	if err == nil && sum != o.Checksum {
		return ErrChecksum
	}
	return err
}

// auditLater audits a copy that failed its checksum, in the background. Otherwise a
// corrupt value would block its key for as long as readers kept asking for it.
func (s *session) auditLater(key string, from source) {
	if !s.auditing.CompareAndSwap(false, true) {
		return // One audit runs at a time. A later reader will start this one.
	}
	go func() {
		defer s.auditing.Store(false)
		s.audit(s.life, key, from)
	}()
}

// audit reports whether a copy can be read and matches its checksum, and has it
// dropped if it does not match. It reads into memory of our own, since an earlier read
// may have been spoilt in the caller's. A copy that cannot be read is left alone.
func (s *session) audit(ctx context.Context, key string, from source) (sound bool) {
	var sum uint32
	buf := make([]byte, min(auditPiece, from.Size()))
	for offset := uint64(0); offset < from.Size(); offset += auditPiece {
		t, piece := transfer{topology: s.topology.Load()}, buf[:min(auditPiece, from.Size()-offset)]
		if !t.topology.reaches(from) {
			return false
		}
		t.read(from, offset, piece)
		err := t.run(ctx, s, transport.Read)
		if ok, _ := t.got(from); err != nil || !ok {
			return false
		}
		sum = crc.Update(sum, piece)
	}
	switch {
	case sum == from.Checksum:
		return true
	case from.onDisk():
		_ = s.discardFromDisk(ctx, key, from) // If this fails, the next reader tries again.
	default:
		// If the replica has gone meanwhile, the bytes may have been another value's. The master then ignores
		// this.
		_, _ = s.change(ctx, &wire.Change{Discard: &wire.Discard{Key: []byte(key), Replica: from.replica.ID}})
	}
	return false
}
