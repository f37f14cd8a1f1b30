package replicated

import (
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestReservationsGiveBackTheMemoryOfABurst(t *testing.T) {
	const n = 2 * wire.MaxKeys
	rs := newReservations()
	for round := range uint64(2) {
		for id := round*n + 1; id <= round*n+n; id++ {
			rs.add(wire.Replica{ID: id, Extents: []wire.Extent{{Offset: id}}}, false)
		}
		for id := round*n + 1; id <= round*n+n; id++ {
			res := rs.find(id)
			if res == nil || res.Extents[0].Offset != id {
				t.Fatalf("reservation %d is %v", id, res)
			}
			if rs.remove(res); rs.find(id) != nil {
				t.Fatalf("reservation %d stays", id)
			}
		}
		if len(rs.places) > 1 {
			t.Fatalf("%d places are kept", len(rs.places))
		}
	}
}
