package client

import (
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// startCopier starts a goroutine, unless one is running, that fetches the master's orders for this holder and
// makes those copies. They serve tasks, restore lost replicas, empty holders that drain, and bring values back
// from disk.
func (h *holding) startCopier() {
	s := h.session
	if !h.copying.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer h.copying.Store(false)
		for done := []*wire.Copy(nil); ; {
			outcome, err := s.change(s.life, &wire.Change{Copied: done, Fetch: true})
			if err != nil {
				for _, copied := range done {
					s.stash.release(copied.Reservation)
				}
			}
			if len(outcome.GetOrders()) == 0 {
				return // The next heartbeat says whether there is more.
			}
			done = h.copyAll(outcome)
		}
	}()
}

// ownSegments has this holder's segments by the master's ids. Their memory stays valid until release.
type ownSegments map[wire.SegmentID]*segment.Segment

// retainSegments returns the segments that are mounted now, or none once the session has ended.
func (h *holding) retainSegments() ownSegments {
	s, own := h.session, ownSegments{}
	_ = s.alone(s.life, func() error {
		for _, memory := range h.segments {
			for _, seg := range s.topology.Load().ordered {
				if seg.Region == uint64(memory.ID()) && memory.Retain() {
					own[seg.Id] = memory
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
func (own ownSegments) bytes(replica wire.Replica) (slices [][]byte) {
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
	object wire.Object
	source source // its Object is nil if no copy is within reach
	grant  wire.Replica
	into   [][]byte
}

// copyAll carries out the orders. It returns the copies that succeeded, and releases the space of the others.
// It needs no read window: the master accepts a copy only if the value still has the replica that was read.
func (h *holding) copyAll(outcome *wire.Outcome) (done []*wire.Copy) {
	s, orders := h.session, decodeOrders(outcome)
	t := transfer{expected: len(orders)}
	_, err := s.coveringSpace(s.life, len(orders), func(i int) []wire.Replica { return []wire.Replica{orders[i].grant} })
	if err == nil {
		t.topology, err = s.covering(s.life, len(orders), func(i int) *wire.Object { return &orders[i].object })
	}
	memory := h.retainSegments()
	defer memory.release()
	for i := 0; i < len(orders) && err == nil; i++ {
		o := &orders[i]
		o.into = memory.bytes(o.grant)
		if from, ok := t.topology.choose(&o.object, i, nil); ok && o.into != nil {
			o.source = from
			t.readWhole(from, o.into)
			if len(o.object.Replicas) > 1 && t.topology.fast(from.replica) {
				t.mayDetour = true // The master orders the copy again.
			}
		}
	}
	if err == nil {
		err = t.run(s.life, s, transport.Read)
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
		done = append(done, &wire.Copy{Entry: o.entry, Version: o.object.Version, Source: o.source.replica.ID, Reservation: o.grant.ID})
	}
	return done
}

// decodeOrders returns the orders of an outcome, up to the first that is malformed.
func decodeOrders(outcome *wire.Outcome) (orders []copyOrder) {
	var decoder wire.ObjectDecoder
	grants := wire.NewReader(outcome.Grants)
	for _, order := range outcome.Orders {
		encoded := wire.NewReader(order.Object)
		o, granted := copyOrder{entry: order.Entry, object: decoder.Object(&encoded)}, decoder.Replicas(&grants)
		if encoded.Err() != nil || grants.Err() != nil {
			break
		}
		o.grant = granted[0]
		orders = append(orders, o)
	}
	return orders
}
