package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/engine"
)

func TestThePatternCrossesEachBoundary(t *testing.T) {
	const mib = 1 << 20
	d := Defaults()
	offsets, length := windows(uint64(d.Span), uint64(d.Size), 2<<30, 1<<30)
	var got []uint64
	for _, offset := range offsets {
		got = append(got, offset/mib)
	}
	if fmt.Sprint(got, length/mib) != "[0 1016 2040 4088 4335] 16" {
		t.Errorf("windows of %d bytes begin at %v MiB", length, got)
	}
	if offsets, length = windows(mib, 64*mib, 4096, 2<<30); fmt.Sprint(offsets, length) != "[0 782333] 262144" {
		t.Errorf("in a small span, windows of %d bytes begin at %v", length, offsets)
	}
}

// wrapping reaches memory through offsets that wrap around, in one direction or in both.
type wrapping struct {
	memory        []byte
	writes, reads uint64
}

func (w wrapping) Write(_ context.Context, _ string, pieces []engine.Piece) error {
	copy(w.memory[pieces[0].Remote%w.writes:], pieces[0].Local)
	return nil
}

func (w wrapping) Read(_ context.Context, _ string, pieces []engine.Piece) error {
	copy(pieces[0].Local, w.memory[pieces[0].Remote%w.reads:])
	return nil
}

func TestANICWhoseOffsetsWrapIsFound(t *testing.T) {
	const span, half = 1 << 20, 1 << 19
	far := make([]byte, span)
	sound := wrapping{far, span, span}
	for _, c := range []struct {
		nic  wrapping
		want string
	}{{sound, ""}, {wrapping{far, half, half}, "after a write"}, {wrapping{far, span, half}, "after a read"}} {
		crossing := crossing{nic: endpoint{transfers: c.nic}, witness: endpoint{transfers: sound}, near: buffer{bytes: make([]byte, span)}}
		offsets, length := windows(span, span)
		_, err := crossing.check(t.Context(), offsets, length)
		if errors.Is(err, errWrongBytes) != (c.want != "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestOnlyADoctorIsWrittenTo(t *testing.T) {
	d := &doctor{Options: options(t)}
	var ends [2]*engine.Transfers
	for i := range ends {
		var err error
		if ends[i], err = d.openTransfers(t.Context(), "127.0.0.1:0", ""); err != nil {
			t.Fatal(err)
		}
		defer ends[i].Close()
	}
	if err := errors.Join(ends[1].Register([]byte("{}")), ends[1].Register(make([]byte, 100))); err != nil {
		t.Fatal(err)
	}
	if _, err := readManifest(t.Context(), ends[0], ends[1].Name()); !strings.Contains(fmt.Sprint(err), "is no doctor") {
		t.Fatalf("got %v", err)
	}
}
