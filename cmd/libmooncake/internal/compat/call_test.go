package compat

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/client"
)

// The tests in python/tests drive this package through the built library, with
// real masters. Here is what they cannot bring about.

func TestAPanicBecomesACode(t *testing.T) {
	var log bytes.Buffer
	store := &Store{host: Host{Failed: func(string) {}}, log: slog.New(slog.NewTextHandler(&log, nil))}
	store.client.Store(new(client.Client))

	results := make([]int64, 2)
	code := store.Run("get", results, func(*Call) error { panic("out of cheese") })

	if code != codeInternal || !slices.Equal(results, []int64{codeInternal, codeInternal}) {
		t.Errorf("got %d and results %v, want %d throughout", code, results, codeInternal)
	}
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "out of cheese") {
		t.Errorf("want one line with the panic's cause, got:\n%s", text)
	}
}

func TestOnlyTheLastAllocationOfAKeyHoldsLocalBuffer(t *testing.T) {
	store := new(Store)
	store.local.size.Store(100)
	held := make([]int64, 1)
	alloc := store.allocator(func(int, int64) uintptr { return minAddress }, 0, Holding, held)

	for _, step := range []struct{ size, want int64 }{{80, 80}, {90, 90}, {101, 0}} {
		_, err := alloc(step.size)
		if got := store.local.held.Load(); got != step.want || held[0] != got || (err == nil) != (got > 0) {
			t.Errorf("a value of %d: %d held, %d noted, error %v; want %d", step.size, got, held[0], err, step.want)
		}
	}
}
