package tcp

import (
	"bytes"
	"math"
	"net"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

const fuzzedRegion = 200

// regionsIn makes regions 1 and 2 of some memory, which leaves bytes around them that no frame may reach.
func regionsIn(memory []byte) map[transport.RegionID][]byte {
	return map[transport.RegionID][]byte{1: memory[8:][:fuzzedRegion], 2: memory[16+fuzzedRegion:][:fuzzedRegion]}
}

// expect carries out the first frame of input as the package's comment says. It
// returns that frame and its reply, which is empty for one that is malformed or cut short.
func expect(input, memory []byte) (request, reply []byte) {
	if len(input) < headerSize {
		return input, nil
	}
	op, count := le.Uint32(input), int(le.Uint32(input[4:]))
	end := headerSize + count*entrySize
	if op != uint32(transport.Read) && op != uint32(transport.Write) {
		return input, nil
	}
	tooLarge := []byte{byte(transport.StatusOf(transport.ErrFrame))}
	if count > maxFrameRanges {
		return input[:headerSize], tooLarge
	}
	if end > len(input) {
		return input, nil
	}
	var pieces [][]byte
	var refusal error
	total := 0
	for raw := range slices.Chunk(input[headerSize:end], entrySize) {
		region, offset, length := regionsIn(memory)[transport.RegionID(le.Uint64(raw))], le.Uint64(raw[8:]), le.Uint64(raw[16:])
		switch total += int(min(length, maxFrameBytes+1)); {
		case total > maxFrameBytes:
			return input[:end], tooLarge
		case refusal != nil:
		case region == nil:
			refusal = transport.ErrNoRegion
		case offset > fuzzedRegion || offset+length > fuzzedRegion:
			refusal = transport.ErrBounds
		default:
			pieces = append(pieces, region[offset:offset+length])
		}
	}
	if reply = []byte{byte(transport.StatusOf(refusal))}; refusal != nil {
		pieces = nil
	}
	if op == uint32(transport.Read) {
		return input[:end], append(reply, slices.Concat(pieces...)...)
	}
	data := input[end:]
	for _, piece := range pieces {
		data = data[copy(piece, data):]
	}
	if end+total > len(input) {
		return input, nil
	}
	return input[:end+total], reply
}

func FuzzFrame(f *testing.F) {
	for _, entries := range [][]entry{
		{}, {{1, 0, 4}}, {{1, 2, 3}, {2, fuzzedRegion - 2, 2}, {1, 3, 0}}, {{1, 0, 1}, {2, fuzzedRegion, 1}}, {{3, 0, 1}},
		{{1, math.MaxUint64, 2}}, {{1, 1, math.MaxUint64}}, {{1, 0, 100}},
	} {
		for _, op := range []transport.Op{transport.Read, transport.Write} {
			seed := le.AppendUint32(le.AppendUint32(nil, uint32(op)), uint32(len(entries)))
			for _, e := range entries {
				seed = e.appendTo(seed)
			}
			f.Add(append(seed, "some bytes"...))
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		memory, table := make([]byte, 2*fuzzedRegion+24), link.NewTable()
		defer table.Close()
		for i := range memory {
			memory[i] = byte(i % 251)
		}
		for id, region := range regionsIn(memory) {
			must(t, table.Publish(id, region, nil))
		}
		wantMemory := slices.Clone(memory)
		request, wantReply := expect(input, wantMemory)
		output := testutil.Exchange(t, append(link.Words(link.Direct.Cluster, link.Direct.Session), request...), func(conn net.Conn) {
			if err := Serve(conn, table); err != nil {
				t.Error(err)
			}
		})
		if reply := output[8:]; !bytes.Equal(reply, wantReply) || !bytes.Equal(memory, wantMemory) {
			t.Fatalf("the reply is %x, want %x; the memory is\n%x, want\n%x", reply, wantReply, memory, wantMemory)
		}
	})
}
