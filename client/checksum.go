package client

import (
	"fmt"
	"hash/crc32"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
)

const auditPiece = 1 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum is the CRC-32C of the first size bytes of the slices, which may be a GPU's.
func checksum(slices [][]byte, size uint64) (sum uint32, err error) {
	var value [][]byte
	for _, s := range slices {
		s = s[:min(uint64(len(s)), size)]
		value, size = append(value, s), size-uint64(len(s))
	}
	if err := gpu.Visit(value, func(b []byte) { sum = crc32.Update(sum, castagnoli, b) }); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrTransfer, err)
	}
	return sum, nil
}

// compareChecksum returns ErrChecksum unless slices that hold a whole value match its checksum, if it has one.
func compareChecksum(o *object.Object, slices [][]byte) error {
	if !o.HasChecksum {
		return nil
	}
	sum, err := checksum(slices, o.Size())
	if err == nil && sum != o.Checksum {
		return ErrChecksum
	}
	return err
}

// audit reads a replica that failed its checksum again, in the background, and
// has it dropped if it fails again. Otherwise a corrupt value would block its
// key for as long as readers kept asking for it. The second read goes to memory
// of our own, since the first may have been spoilt in the caller's.
func (s *session) audit(key []byte, want uint32, replica object.Replica) {
	if !s.auditing.CompareAndSwap(false, true) {
		return // A later reader will find this one.
	}
	go func() {
		defer s.auditing.Store(false)
		var sum uint32
		buf := make([]byte, min(auditPiece, replica.Size()))
		for offset := uint64(0); offset < replica.Size(); offset += auditPiece {
			t, piece := transfer{topology: s.topology.Load()}, buf[:min(auditPiece, replica.Size()-offset)]
			if !t.topology.usable(replica) {
				return
			}
			if t.add(replica, offset, piece); t.run(s.life, s, (*engine.Peer).Read) != nil || !t.moved(replica) {
				return
			}
			sum = crc32.Update(sum, castagnoli, piece)
		}
		if sum != want {
			// If the replica has gone meanwhile, so that we read another value, this does nothing.
			_, _ = s.change(s.life, &pb.Change{Discard: &pb.Discard{Key: key, Replica: replica.ID}})
		}
	}()
}
