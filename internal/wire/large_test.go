package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

func framed(t *testing.T, m proto.Message) *bytes.Buffer {
	wire := new(bytes.Buffer)
	if err := NewFramer(wire).Send(m); err != nil {
		t.Fatal(err)
	}
	return wire
}

func TestTheLargestLegalRequestFitsAFrame(t *testing.T) {
	key := strings.Repeat("k", MaxKeyLength)
	keys, ids := NewKeys(MaxKeys, func(int) string { return key }), slices.Repeat([]uint64{math.MaxUint64}, MaxKeys*MaxReplicas)
	counts := slices.Repeat([]uint32{MaxReplicas}, MaxKeys)
	sent, got := &Request{Change: &Change{Release: ids,
		Commit:  &Commit{Keys: keys, Groups: keys, Counts: counts, Checksums: counts, Reservations: ids},
		Reserve: &Reserve{Keys: keys, Sizes: slices.Repeat([]uint64{1}, MaxKeys), Avoid: counts}}}, &Request{}
	if err := errors.Join(NewFramer(framed(t, sent)).Receive(got), got.Check()); err != nil || !proto.Equal(sent, got) {
		t.Fatalf("it arrived changed, or with %v", err)
	}
}

func TestAFrameCostsLittleMoreThanTheBytesThatArrive(t *testing.T) {
	claim := func(size uint32) *bytes.Buffer { return bytes.NewBuffer(binary.LittleEndian.AppendUint32(nil, size)) }
	for name, c := range map[string]struct {
		wire *bytes.Buffer
		want error
	}{
		"past the limit": {claim(maxFrame + 1), ErrFrame},
		"never sent":     {claim(maxFrame), io.ErrUnexpectedEOF},
		"many numbers":   {framed(t, &Request{Change: &Change{Release: make([]uint64, 2*maxElements)}}), ErrFrame},
		"many messages":  {framed(t, &Request{Change: &Change{Copied: slices.Repeat([]*Copy{{}}, maxElements)}}), ErrFrame},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := NewFramer(c.wire).Receive(&Request{})
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, c.want) || used > 4<<20 {
			t.Errorf("%s: got %v, with %d bytes allocated", name, err, used)
		}
	}
}
