package client

import (
	"slices"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// startCopier makes the copies that the master has for this holder, unless that
// is under way. They restore lost replicas, and empty holders that drain.
func (s *session) startCopier(into *segment.Segment) {
	if !s.copying.CompareAndSwap(false, true) {
		return
	}
	if !into.Retain() {
		s.copying.Store(false)
		return
	}
	go func() {
		defer s.copying.Store(false)
		defer func() { _ = into.Release() }()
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
			done = s.copyAll(outcome, into.Bytes())
		}
	}()
}

// copyOrder is a value to read into this holder's segment.
type copyOrder struct {
	entry  uint32
	object object.Object
	source object.Replica
	grant  object.Replica
	into   [][]byte
}

// copyAll returns the copies that succeeded, and releases the space of the
// others. It needs no read window: the master takes a copy only if its source
// still stands.
func (s *session) copyAll(outcome *pb.Outcome, memory []byte) (done []*pb.Copy) {
	orders := decodeOrders(outcome, memory)
	t := transfer{expected: len(orders)}
	var err error
	t.topology, err = s.covering(s.life, func(i int) []object.Replica { return orders[i].object.Replicas }, len(orders))
	for i := 0; i < len(orders) && err == nil; i++ {
		o := &orders[i]
		if source, ok := t.topology.nearest(o.object.Replicas, i, nil); ok {
			o.source = source
			t.addWhole(source, o.into)
		}
	}
	if err == nil {
		err = t.run(s.life, s, (*engine.Peer).Read)
	}
	for _, o := range orders {
		if err != nil || o.source.Extents == nil || !t.moved(o.source) || checkSum(&o.object, o.into) != nil {
			s.stash.release(o.grant.ID)
			continue
		}
		done = append(done, &pb.Copy{Entry: o.entry, Version: o.object.Version, Source: o.source.ID, Reservation: o.grant.ID})
	}
	return done
}

// decodeOrders stops at the first that is malformed.
func decodeOrders(outcome *pb.Outcome, memory []byte) (orders []copyOrder) {
	var decoder object.Decoder
	grants := codec.NewReader(outcome.Grants)
	outside := func(e object.Extent) bool {
		return transport.CheckBounds(e.Offset, e.Length, uint64(len(memory))) != nil
	}
	for _, order := range outcome.Orders {
		encoded := codec.NewReader(order.Object)
		o, granted := copyOrder{entry: order.Entry, object: decoder.Object(&encoded)}, decoder.Replicas(&grants)
		if encoded.Err() != nil || grants.Err() != nil || slices.ContainsFunc(granted[0].Extents, outside) {
			break
		}
		o.grant = granted[0]
		for _, e := range o.grant.Extents {
			o.into = append(o.into, memory[e.Offset:][:e.Length])
		}
		orders = append(orders, o)
	}
	return orders
}
