package wire

import (
	"bytes"
	"encoding/binary"
	"testing"

	"google.golang.org/protobuf/proto"
)

// FuzzFramer holds that a stream gives the messages that are in it, which later frames do not change.
func FuzzFramer(f *testing.F) {
	var stream bytes.Buffer
	keys := NewKeys(2, func(int) string { return "key" })
	for _, r := range []*Request{{Lookup: &Lookup{Keys: keys}}, {}, {List: &List{Prefix: []byte("p")}}} {
		if err := NewFramer(&stream).Send(r); err != nil {
			f.Fatal(err)
		}
	}
	f.Add(stream.Bytes())
	f.Add(stream.Bytes()[:stream.Len()-1])
	f.Add(binary.LittleEndian.AppendUint32(nil, maxFrame+1))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var received []*Request
		framer := NewFramer(bytes.NewBuffer(stream))
		for r := new(Request); framer.Receive(r) == nil; r = new(Request) {
			received = append(received, r)
		}
		for len(stream) >= headerSize {
			end, want := headerSize+int(binary.LittleEndian.Uint32(stream)), new(Request)
			if end > len(stream) || proto.Unmarshal(stream[headerSize:end], want) != nil {
				break
			}
			if len(received) == 0 || !proto.Equal(received[0], want) {
				t.Fatalf("got %v, want first %v", received, want)
			}
			stream, received = stream[end:], received[1:]
		}
		if len(received) > 0 || cap(framer.buffer) > keptBuffer {
			t.Fatalf("got %v too, and a buffer of %d bytes is kept", received, cap(framer.buffer))
		}
	})
}
