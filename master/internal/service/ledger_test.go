package service

import (
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestRemovalsAreCountedByTheirKind(t *testing.T) {
	var r Requests
	outcome := &wire.Outcome{Removed: []byte{byte(wire.Status_STATUS_OK), byte(wire.Status_STATUS_NOT_FOUND)}}
	for _, change := range []*wire.Change{{}, {Remove: &wire.Remove{}}, {Remove: &wire.Remove{Own: true}}, {Purge: &wire.Purge{Pattern: "a"}}} {
		r.noteChange(change, outcome)
	}
	want := Requests{Remove: Tried{2, 1}, RemoveMatching: Tried{All: 1}, Clear: Keyed{Batches: Tried{All: 1}, Items: Tried{2, 1}, Partial: 1}}
	if r != want {
		t.Errorf("got %+v", r)
	}
}
