package gpu_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
)

// The test double moves bytes only when it is waited for.
func TestAnUnwantedCopyEndsBeforeItReturns(t *testing.T) {
	const pieces = 5000
	g := gputest.Install(t)
	memory, contents := g.Alloc(t, 0, pieces)
	d, err := gpu.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	host, unwanted := bytes.Repeat([]byte{1}, pieces), errors.New("unwanted")
	piece := func(i int) (uint64, []byte) { return uint64(i), memory[i:][:1] }
	err = d.Copy(gpu.ToDevice, host, pieces, piece, func() error {
		if g.Counts().Starts > 0 {
			return unwanted
		}
		return nil
	})
	begun, landed := g.Counts().Copies, bytes.Count(contents, host[:1])
	if !errors.Is(err, unwanted) || begun == 0 || begun == pieces || landed != begun {
		t.Fatalf("got %v, with %d copies begun and %d landed", err, begun, landed)
	}
	if err := d.Copy(gpu.ToDevice, host, 1, piece, nil); err != nil || g.Counts().Copies != begun+1 {
		t.Fatalf("the next call gave %v, and made %d copies", err, g.Counts().Copies-begun)
	}
	if made := g.Counts().Streams; made != 1 {
		t.Fatalf("one call after another made %d streams", made)
	}
}

func TestVisitKeepsTheOrderAcrossDevicesAndBuffers(t *testing.T) {
	const size = 9 << 20
	g, want := gputest.Install(t), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	first, contents := g.Alloc(t, 0, size)
	copy(contents, want)
	second, contents := g.Alloc(t, 1, size)
	g.Launch(1, func() { copy(contents, want) })
	var got []byte
	slices := [][]byte{first[:7], first[7 : size-30], second[size-30 : size-20], nil, want[size-20 : size-10], first[size-10:]}
	if err := gpu.Visit(slices, func(b []byte) { got = append(got, b...) }); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("wrong bytes, or %v", err)
	}
}
