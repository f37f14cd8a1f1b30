package engine_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

func knownAll(ids ...transport.RegionID) (transport.RegionID, error) { return ids[0], nil }

// newKeptRig starts a holder whose master knows any file that it finds.
func newKeptRig(t *testing.T, dir string) *rig {
	s, err := segment.New(miB, segment.Options{Folder: &segment.Folder{Path: dir, Known: knownAll}})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	r := &rig{holder: newEngine(t, holderConfig), segment: s}
	must(t, r.holder.Expose(s))
	return r
}

func TestASegmentThatWasTakenUpIsReachedOverEachPath(t *testing.T) {
	for _, path := range remotePaths {
		t.Run(string(path), func(t *testing.T) {
			dir, caller, data := testutil.TmpfsDir(t), newEngine(t, configFor(path, patience)), noise(1, miB)
			first := newKeptRig(t, dir)
			must(t, caller.Peer(first.holder.Addr(), alice).Write(t.Context(), first.at(0, data)))
			must(t, errors.Join(first.holder.Close(), first.segment.Close()))

			next, got := newKeptRig(t, dir), make([]byte, miB)
			peer := caller.Peer(next.holder.Addr(), alice)
			// Over RDMA the registration may still be under way.
			eventually(t, "a read works", func() bool { return peer.Read(t.Context(), next.at(0, got)) == nil })
			if !slices.Equal(got, data) || peer.LastPath() != path {
				t.Fatalf("wrong bytes, or the path %s", peer.LastPath())
			}
			wantError(t, peer.Write(t.Context(), first.at(0, []byte{1})), transport.ErrNoRegion)
		})
	}
}

func TestAFrozenWriterCannotHarmASegmentThatWasTakenUp(t *testing.T) {
	for _, path := range remotePaths {
		t.Run(string(path), func(t *testing.T) {
			dir, writer := testutil.TmpfsDir(t), startChild(t, path)
			r := newKeptRig(t, dir)
			writer.tell("scribble", r.segment.ID(), r.holder.Addr())
			awaitScribbles(t, r)
			writer.freeze()
			var want []uint64
			if path == engine.PathSharedMemory {
				want = []uint64{alice.Session}
			}
			for range 2 {
				must(t, errors.Join(r.holder.Close(), r.segment.Close()))
				if want != nil && !slices.Equal(r.holder.Fence(withoutAlice), want) {
					t.Fatal("an engine that was closed before its client says that the writer is cut off")
				}
				r = newKeptRig(t, dir)
				if remaining := r.holder.Fence(withoutAlice); !slices.Equal(remaining, want) || r.segment.Resumes() == 0 {
					t.Fatalf("sessions %v remain; want %v", remaining, want)
				}
			}
			if path == engine.PathSharedMemory {
				writer.thaw()
				eventually(t, "the writer has let go", func() bool { return len(r.holder.Fence(withoutAlice)) == 0 })
			}
			clear(r.segment.Bytes())
			writer.thaw()
			if answer := writer.answer(); !allAre(0, r.segment.Bytes()) {
				t.Fatalf("bytes landed after the fence; the writer got: %s", answer)
			}
		})
	}
}
