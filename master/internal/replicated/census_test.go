package replicated

import (
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestSoftPinsLeaveTheCountOnce(t *testing.T) {
	s := New(1)
	pin := func(second uint64, sign int) { s.census.count(&wire.Object{SoftPinEnd: 1000 * second}, sign) }
	want := func(second uint64, pinned int) {
		t.Helper()
		if got := s.SoftPinned(1000 * second); got != pinned {
			t.Errorf("at second %d, %d values are pinned, want %d", second, got, pinned)
		}
	}
	for _, end := range []uint64{0, 50, 100, 101, 101, 900} {
		pin(end, 1)
	}
	want(100, 4)
	want(101, 3)
	pin(100, -1) // removed after its pin ended
	pin(101, -1)
	want(101, 2)
	want(1000, 0)
}
