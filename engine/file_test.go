package engine_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

func TestASegmentOverAFileIsServedButNeverMapped(t *testing.T) {
	const offset, size = 64 * kiB, miB + 5
	onEachPath(t, miB, func(t *testing.T, r *rig) {
		name, want := filepath.Join(t.TempDir(), "pool"), noise(1, 2*miB)
		must(t, os.WriteFile(name, want, 0o600))
		s, err := segment.New(size, segment.Options{File: name, Offset: offset})
		must(t, err)
		defer s.Close()
		must(t, r.holder.Expose(s))
		usual, _, err := r.peer.Route(t.Context())
		must(t, err)

		peer, data, got := r.as(alice), noise(2, size-7), make([]byte, size)
		must(t, peer.Write(t.Context(), one(s.ID(), 7, data)))
		must(t, peer.Read(t.Context(), one(s.ID(), 0, got)))
		wantError(t, peer.Write(t.Context(), one(s.ID(), size, data[:1])), transport.ErrBounds)
		copy(want[offset+7:], data)
		inFile, err := os.ReadFile(name)
		if must(t, err); !bytes.Equal(inFile, want) || !bytes.Equal(got, want[offset:][:size]) {
			t.Fatal("wrong bytes")
		}
		if usual == engine.PathSharedMemory {
			usual = engine.PathTCP
		}
		wantPath(t, peer, usual)
		if remaining := r.holder.Fence(withoutAlice); len(remaining) > 0 {
			t.Fatalf("the sessions %v cannot be cut off", remaining)
		}
		wantError(t, peer.Write(t.Context(), one(s.ID(), 0, data)), transport.ErrRevoked)
	})
}
