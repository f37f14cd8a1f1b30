package segment

import (
	"bytes"
	"testing"
)

func TestPopulatingKeepsTheContentsAndStaysWithinTheSegment(t *testing.T) {
	const size = 3*stretch + Chunk/2
	s, err := New(size, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	tail := s.Bytes()[size-Chunk-5:]
	copy(tail, bytes.Repeat([]byte{7}, len(tail)))
	if err := s.Populate(size-Chunk-5, 4*Chunk); err != nil {
		t.Fatal(err)
	}
	if err := s.PopulateAll(t.Context()); err != nil || s.Populated() != size {
		t.Fatalf("%d bytes are populated (%v)", s.Populated(), err)
	}
	if bytes.Count(tail, []byte{7}) != len(tail) {
		t.Fatal("the contents have changed")
	}
}
