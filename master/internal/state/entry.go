package state

import (
	"fmt"

	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/pb"
)

// Format is the version of log entries and snapshots that this build writes.
//
// An entry is the format, the term that it was planned in, the number of entries
// applied before it, and then operations: a tag and its fields, in codec's encoding.
const Format = 1

// The tags are stored data: never renumber or reuse one.
const (
	opFound   = 1  // cluster
	opOpen    = 2  // session, nonce, tenant, name
	opEnd     = 3  // session
	opMount   = 4  // session, segment
	opReserve = 5  // session, stash, replica
	opRelease = 6  // session, reservation
	opStore   = 7  // session whose reservations become replicas, key, object
	opDelete  = 8  // key, whether its space must cool
	opThaw    = 9  // how many cooling extents become free
	opAnswer  = 10 // session, lane, sequence, outcome
	opDrain   = 11 // segment
	opUnmount = 12 // segment
	opAttach  = 13 // session, disk described as a segment
	opExpire  = 14 // disk
	opDemote  = 15 // key, whether its space must cool
)

func checkFormat(what string, format uint64) error {
	if format != Format {
		return fmt.Errorf("%s has format version %d and this build reads version %d; run the release that wrote it, "+
			"or a later one", what, format, Format)
	}
	return nil
}

func appendSession(b []byte, c *session) []byte {
	return codec.AppendBytes(codec.AppendBytes(codec.AppendUints(b, c.id, c.nonce), c.tenant), c.name)
}

func readSession(r *codec.Reader) *session {
	return &session{id: r.Uint(), nonce: r.Uint(), tenant: string(r.Bytes()), name: string(r.Bytes()),
		reservations: newReservations()}
}

func appendSegment(b []byte, seg *pb.Segment) []byte {
	b = codec.AppendUints(b, uint64(seg.Id), seg.Region, seg.Size)
	return codec.AppendBytes(codec.AppendBytes(b, seg.Address), seg.Host)
}

func readSegment(r *codec.Reader) *pb.Segment {
	seg := &pb.Segment{Id: r.Uint32(), Region: r.Uint(), Size: r.Uint(), Address: string(r.Bytes()), Host: string(r.Bytes())}
	if seg.Check() != nil {
		r.Fail()
	}
	return seg
}
