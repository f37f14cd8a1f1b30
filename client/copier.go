package client

import (
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// startCopier makes the copies that the master has for this holder, unless that
// is under way. They serve tasks, restore lost replicas, empty holders that
// drain, and bring values back from disk.
func (s *session) startCopier() {
	if !s.copying.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer s.copying.Store(false)
		for done := []*pb.Copy(nil); ; {
			outcome, err := s.change(s.life, &pb.Change{Copied: done, Fetch: true})
			if err != nil {
				for _, copied := range done {
					s.stash.release(copied.Reservation)
				}
			}
			if len(outcome.GetOrders()) == 0 {
				return // The next heartbeat says whether there is more.
			}
			done = s.copyAll(outcome)
		}
	}()
}

// ownSegments keeps a holder's memory valid, by the master's ids, until release.
type ownSegments map[object.SegmentID]*segment.Segment

// retainSegments returns those that are mounted now, or none once the session has ended.
func (s *session) retainSegments() ownSegments {
	own := ownSegments{}
	_ = s.alone(s.life, func() error {
		for _, memory := range s.segments {
			for _, h := range s.topology.Load().ordered {
				if h.Region == uint64(memory.ID()) && memory.Retain() {
					own[h.Id] = memory
				}
			}
		}
		return nil
	})
	return own
}

func (own ownSegments) release() {
	for _, memory := range own {
		_ = memory.Release()
	}
}

// bytes returns the memory of a replica, or nil unless all of it is in these segments.
func (own ownSegments) bytes(replica object.Replica) (slices [][]byte) {
	for _, e := range replica.Extents {
		memory := own[e.Segment]
		if memory == nil || transport.CheckBounds(e.Offset, e.Length, uint64(memory.Size())) != nil {
			return nil
		}
		slices = append(slices, memory.Bytes()[e.Offset:][:e.Length])
	}
	return slices
}

// copyOrder is a value to read into this holder's segment.
type copyOrder struct {
	entry  uint32
	object object.Object
	source source // without an object if there is none
	grant  object.Replica
	into   [][]byte
}

// copyAll returns the copies that succeeded, and releases the space of the
// others. It needs no read window: the master takes a copy only if its source
// still stands.
func (s *session) copyAll(outcome *pb.Outcome) (done []*pb.Copy) {
	orders := decodeOrders(outcome)
	t := transfer{expected: len(orders)}
	_, err := s.coveringSpace(s.life, len(orders), func(i int) []object.Replica { return []object.Replica{orders[i].grant} })
	if err == nil {
		t.topology, err = s.covering(s.life, len(orders), func(i int) *object.Object { return &orders[i].object })
	}
	memory := s.retainSegments()
	defer memory.release()
	for i := 0; i < len(orders) && err == nil; i++ {
		o := &orders[i]
		o.into = memory.bytes(o.grant)
		if from, ok := t.topology.choose(&o.object, i, nil); ok && o.into != nil {
			o.source = from
			t.readWhole(from, o.into)
		}
	}
	if err == nil {
		err = t.run(s.life, s, (*engine.Peer).Read)
	}
	for _, o := range orders {
		ok := err == nil && o.source.Object != nil
		if ok {
			ok, _ = t.got(o.source)
		}
		if !ok || compareChecksum(&o.object, o.into) != nil {
			s.stash.release(o.grant.ID)
			continue
		}
		done = append(done, &pb.Copy{Entry: o.entry, Version: o.object.Version, Source: o.source.replica.ID, Reservation: o.grant.ID})
	}
	return done
}

// decodeOrders stops at the first that is malformed.
func decodeOrders(outcome *pb.Outcome) (orders []copyOrder) {
	var decoder object.Decoder
	grants := codec.NewReader(outcome.Grants)
	for _, order := range outcome.Orders {
		encoded := codec.NewReader(order.Object)
		o, granted := copyOrder{entry: order.Entry, object: decoder.Object(&encoded)}, decoder.Replicas(&grants)
		if encoded.Err() != nil || grants.Err() != nil {
			break
		}
		o.grant = granted[0]
		orders = append(orders, o)
	}
	return orders
}
