package wire

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// FuzzElements holds that a frame decodes to no more fields and list items than were counted in
// it, and that it counts no more than it has bytes. FuzzFramer's frames are too small to be counted.
func FuzzElements(f *testing.F) {
	keys := NewKeys(2, func(int) string { return "key" })
	for _, m := range []proto.Message{
		&Request{Lookup: &Lookup{Keys: keys, Avoid: []uint32{1, 300}}},
		&Request{Change: &Change{Commit: &Commit{Keys: keys, Checksums: []uint32{1, 1 << 31}}, Copied: []*Copy{{}, {Version: 1}}}},
		&Request{Change: &Change{Reserve: &Reserve{Sizes: []uint64{1, MaxSize}, Preferred: []string{"", "a"}}}},
		&Reply{Outcome: &Outcome{Grants: []byte{1}}},
		&Load{Pieces: []*Piece{{}, {File: 1}}},
		&Loaded{Offsets: []int64{-1, 0, 4096}},
	} {
		frame, err := proto.Marshal(m)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		for _, m := range []proto.Message{&Request{}, &Reply{}, &Load{}, &Loaded{}} {
			counted := elements(frame, m.ProtoReflect().Descriptor())
			_ = proto.Unmarshal(frame, m) // What is decoded before a malformed byte takes memory too.
			if decoded := elementsOf(m.ProtoReflect()); counted > len(frame) || decoded > counted {
				t.Fatalf("%d bytes count as %d elements, and give a %T of %d", len(frame), counted, m, decoded)
			}
		}
	})
}

func elementsOf(m protoreflect.Message) (count int) {
	for field, value := range m.Range {
		items := []protoreflect.Value{value}
		if field.IsList() {
			items = nil
			for i := range value.List().Len() {
				items = append(items, value.List().Get(i))
			}
		}
		for _, item := range items {
			if count++; field.Message() != nil {
				count += elementsOf(item.Message())
			}
		}
	}
	return count
}
