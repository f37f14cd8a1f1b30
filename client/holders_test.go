package client

import (
	"errors"
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/wire"
)

func TestAHolderHasNoPeerUntilItIsUsed(t *testing.T) {
	e, err := engine.New(engine.Config{Host: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	s, seg := &session{client: &Client{engine: e}, ref: &wire.Session{}, life: t.Context()}, &wire.Segment{Address: "127.0.0.1:0"}
	var h *holder
	allocations := testing.AllocsPerRun(100, func() {
		h = s.newHolder(seg, "here")
		h.mayBeSlow()
		h.close()
	})
	if allocations > 1 {
		t.Errorf("a holder that is never used takes %v allocations", allocations)
	}
	// A call may still have the topology from before the segment went.
	if err := h.peer().Settle(t.Context()); !errors.Is(err, engine.ErrClosed) || h.mounted().Err() == nil {
		t.Errorf("a holder that was first used after it was closed gave %v, and its context %v", err, h.mounted().Err())
	}
}
