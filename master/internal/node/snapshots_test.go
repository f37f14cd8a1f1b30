package node

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
)

func TestASnapshotOutlivesItsRemovalForItsReader(t *testing.T) {
	dir := t.TempDir()
	files, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	store := &snapshots{FileSnapshotStore: files, dir: filepath.Join(dir, "snapshots"), node: &Node{}}
	data := bytes.Repeat([]byte{1}, 2*step+1)
	take := func(index uint64) string {
		sink, err := store.Create(1, index, 1, raft.Configuration{}, 1, nil)
		if err != nil {
			t.Fatal(err)
		}
		_, err = sink.Write(data)
		if err := errors.Join(err, sink.Close()); err != nil {
			t.Fatal(err)
		}
		if left, err := os.ReadDir(store.dir); err != nil || len(left) != 1 {
			t.Fatalf("the folder has %v (%v)", left, err)
		}
		return sink.ID()
	}
	take(1)
	_, reader, err := store.Open(take(2))
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	take(3)
	if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("the reader got %d of %d bytes (%v)", len(got), len(data), err)
	}
}
