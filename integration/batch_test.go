package integration

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func TestEachEntryOfABatchHasItsOwnResult(t *testing.T) {
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t)
		proctest.StartHolder(t, m.Addr, 4*mib)
		proctest.StartHolder(t, m.Addr, 4*mib)
		writer, reader := connect(t, m, path), connect(t, m, path)
		old, first, last := valueOf("old", 1000), valueOf("first", 70_000), valueOf("last", 1)
		must(t, writer.Put(t.Context(), "old", old))

		puts := []struct {
			key    string
			slices [][]byte
			want   error
		}{
			{"twice", [][]byte{first[:3], first[3:]}, nil},
			{"beyond the pool", [][]byte{make([]byte, 9*mib)}, client.ErrNoSpace},
			{"twice", [][]byte{valueOf("second", 500)}, nil},
			{"", [][]byte{last}, client.ErrInvalid},
			{"old", [][]byte{valueOf("new", 1000)}, nil},
			{"last", [][]byte{last}, nil},
		}
		var items []client.Item
		for _, put := range puts {
			items = append(items, client.Item{Key: put.key, Slices: put.slices})
		}
		errs := writer.PutBatch(t.Context(), items, client.PutOptions{})
		for i, put := range puts {
			if !errors.Is(errs[i], put.want) {
				t.Errorf("put %d, of %q: got %v, want %v", i, put.key, errs[i], put.want)
			}
		}

		gets := []struct {
			key   string
			room  int
			value []byte
			want  error
		}{
			{"twice", len(first), first, nil},
			{"missing", 100, nil, client.ErrNotFound},
			{"twice", len(first) - 1, nil, client.ErrShortBuffer},
			{"twice", len(first) + 100, first, nil},
			{"beyond the pool", 100, nil, client.ErrNotFound},
			{"old", len(old), old, nil},
			{"missing", 100, nil, client.ErrNotFound},
			{"last", 2, last, nil},
		}
		var reads []client.Read
		for _, get := range gets {
			buffer := bytes.Repeat([]byte{0xAA}, get.room)
			reads = append(reads, client.Read{Key: get.key, Slices: [][]byte{buffer[:1], buffer[1:]}})
		}
		results := reader.GetBatch(t.Context(), reads)
		for i, get := range gets {
			if !errors.Is(results[i].Err, get.want) || get.want == nil && results[i].N != int64(len(get.value)) {
				t.Errorf("get %d, of %q: got %+v, want %d bytes and error %v", i, get.key, results[i], len(get.value), get.want)
			}
			untouched := bytes.Repeat([]byte{0xAA}, get.room-len(get.value))
			if !bytes.Equal(slices.Concat(reads[i].Slices...), slices.Concat(get.value, untouched)) {
				t.Errorf("get %d, of %q: the buffer does not hold the value, followed by its old contents", i, get.key)
			}
		}

		found := present(t, reader, []string{"twice", "missing", "twice", "beyond the pool", "last"})
		if want := []string{"twice", "twice", "last"}; !slices.Equal(found, want) {
			t.Errorf("%q exist, want %q", found, want)
		}
	})
}
