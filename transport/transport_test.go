package transport

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSpansCoverABatchExactly(t *testing.T) {
	type place struct {
		region RegionID
		offset uint64
		local  *byte
	}
	places := func(r Range) (all []place) {
		for i := range r.Local {
			all = append(all, place{r.Region, r.Offset + uint64(i), &r.Local[i]})
		}
		return all
	}
	rapid.Check(t, func(t *rapid.T) {
		var batch []Range
		var got, want []place
		for i, n := range rapid.SliceOf(rapid.IntRange(0, 9)).Draw(t, "lengths") {
			batch = append(batch, Range{RegionID(i), uint64(100 * i), make([]byte, n)})
			want = append(want, places(batch[i])...)
		}
		for rest := SpanOf(batch); rest.Len() > 0; {
			for part := rest.Take(rapid.IntRange(1, 20).Draw(t, "part")); part.Len() > 0; {
				limit := rapid.IntRange(1, 9).Draw(t, "limit")
				r := part.Next(limit)
				if len(r.Local) == 0 || len(r.Local) > limit {
					t.Fatalf("got %d bytes with a limit of %d", len(r.Local), limit)
				}
				got = append(got, places(r)...)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v; want %v", got, want)
		}
	})
}

func TestStatusCarriesRefusals(t *testing.T) {
	for _, refusal := range []error{ErrNoRegion, ErrBounds, ErrRevoked} {
		if wrapped := fmt.Errorf("here: %w", refusal); !IsRefusal(wrapped) || !errors.Is(StatusOf(wrapped).Err(), refusal) {
			t.Errorf("%v does not survive the wire", refusal)
		}
	}
	if other := errors.New("other"); StatusOf(nil) != 0 || Status(0).Err() != nil || StatusOf(other).Err() == nil || IsRefusal(other) {
		t.Error("success and failure are confused")
	}
}
