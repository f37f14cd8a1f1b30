package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"log/slog"
	"math"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
)

// FuzzLoad holds that any load gets right bytes or a miss for each piece, and gives its slot back.
// With a forged entry, a value may be others' bytes, but only ones that match the entry's checksums.
func FuzzLoad(f *testing.F) {
	const forged = 4 // the version whose entry the input gives
	r := openIn(f, f.TempDir(), slog.New(slog.DiscardHandler))
	file, contents := r.store(f, 100, 2*Block+1, Block)
	sound, err := r.index.get(file, 2)
	must(f, err)
	for _, pieces := range [][]*wire.Piece{
		{}, {{Version: 1, Length: 100}, {Version: 2, Offset: Block, Length: Block + 1}, {Version: forged, Length: Block}},
		{{Version: 3, Offset: math.MaxUint64 - Block + 1, Length: Block}, {Version: 9}}, {{Version: 3, Length: load.SlotSize}},
	} {
		for _, p := range pieces {
			p.File = file
		}
		request, err := proto.Marshal(&wire.Load{Pieces: pieces})
		must(f, err)
		f.Add(request, sound)
		f.Add(request, (&entry{offset: 1 << 40, size: Block, sums: make([]byte, sumSize)}).append(nil))
	}
	f.Fuzz(func(t *testing.T, encoded, stored []byte) {
		request, input := &wire.Load{}, new(bytes.Buffer)
		if proto.Unmarshal(encoded, request) != nil {
			return
		}
		request.Disk = r.ID()
		var server load.Server
		defer server.Add(r.Disk, r.window, 1)() // Removing the disk waits for every slot.
		must(t, errors.Join(r.index.db.Set(indexKey(file, forged), stored, pebble.NoSync), wire.NewFramer(input).Send(request)))
		output := wire.NewFramer(bytes.NewBuffer(testutil.Exchange(t, input.Bytes(), server.Serve)))
		loaded, err := &wire.Loaded{Working: true}, error(nil)
		for err == nil && loaded.Working {
			err = output.Receive(loaded)
		}
		if (err == nil) != load.Fits(request.Pieces) || err == nil && len(loaded.Offsets) != len(request.Pieces) {
			t.Fatalf("the answer is %v, %v", loaded, err)
		}
		for i, at := range loaded.Offsets {
			switch p := request.Pieces[i]; {
			case p.Version == forged && at >= 0:
				checkForged(t, stored, p, r.window[at:][:p.Length])
			case at >= 0 && (p.File != file || !bytes.Equal(r.window[at:][:p.Length], contents[p.Version-1][p.Offset:][:p.Length])):
				t.Fatalf("%v has wrong bytes", p)
			case at < 0 && p.File == file && p.Version-1 < 3 && p.Offset == 0 && p.Length == uint64(len(contents[p.Version-1])):
				t.Fatalf("%v is a miss", p)
			}
		}
	})
}

func checkForged(t *testing.T, stored []byte, p *wire.Piece, got []byte) {
	e, err := decodeEntry(stored)
	must(t, err)
	var sums []byte
	for block := range slices.Chunk(got, Block) {
		sums = binary.LittleEndian.AppendUint32(sums, crc32.Checksum(block, crc32.MakeTable(crc32.Castagnoli)))
	}
	if !bytes.HasPrefix(e.sums[p.Offset/Block*sumSize:], sums) {
		t.Fatalf("%v was loaded against the checksums of %+v", p, e)
	}
}
