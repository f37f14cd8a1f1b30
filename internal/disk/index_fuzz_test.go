package disk

import (
	"bytes"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/wire"
)

// FuzzIndex puts any row among sound ones. It must be passed over, or be listed as a record that can
// be found and that the master takes. Either way, paging gives each of the others once.
func FuzzIndex(f *testing.F) {
	sound := (&entry{offset: 1, size: Block + 1, key: []byte("key"), sums: make([]byte, 2*sumSize)}).append(nil)
	for _, key := range [][]byte{indexKey(2, 1), indexKey(0, 0), indexKey(1, 1)[:9], append(indexKey(1, 5), 0)} {
		f.Add(key, sound)
	}
	for _, value := range [][]byte{{}, sound[:len(sound)-1], append(slices.Clone(sound), 0), wire.AppendUints(nil, 0, math.MaxUint64, 0, 0)} {
		f.Add(indexKey(2, 1), value)
	}
	f.Add(indexKey(2, 1), (&entry{key: make([]byte, wire.MaxScopedKey+1)}).append(nil))
	others := []Record{{1, 5, []byte("key")}, {3, 1, []byte("key")}}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		x := indexInMemory(t)
		batch := x.db.NewBatch()
		must(t, batch.Set(key, value, nil))
		for _, r := range others {
			must(t, batch.Set(indexKey(r.File, r.Version), sound, nil))
		}
		must(t, errors.Join(batch.Commit(pebble.NoSync), batch.Close()))

		var listed []Record
		for after := (Record{}); ; {
			page, err := x.records(after, 1)
			if must(t, err); len(page) == 0 {
				break
			}
			r := page[0]
			if r.File == 0 || bytes.Compare(indexKey(r.File, r.Version), indexKey(after.File, after.Version)) <= 0 {
				t.Fatalf("%v follows %v", r, after)
			}
			checkRecord(t, x, r)
			listed, after = append(listed, r), r
		}
		if len(listed) > len(others) {
			listed = slices.DeleteFunc(listed, func(r Record) bool { return bytes.Equal(indexKey(r.File, r.Version), key) })
		}
		if !reflect.DeepEqual(listed, others) {
			t.Fatalf("the other records are %v, want %v", listed, others)
		}
	})
}

func indexInMemory(t *testing.T) *index {
	logger := observe.PebbleLogger{Log: slog.New(slog.DiscardHandler), Fail: func(err error) { t.Error(err) }}
	db, err := pebble.Open("", &pebble.Options{FS: vfs.NewMem(), DisableWAL: true, MemTableSize: 64 << 10, Logger: logger})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return &index{db: db}
}

func checkRecord(t *testing.T, x *index, r Record) {
	e, err := x.find(r.File, r.Version)
	must(t, err)
	again, err := decodeEntry(e.append(nil))
	if blocks := int64(len(e.sums) / sumSize); err != nil || !reflect.DeepEqual(again, e) || !bytes.Equal(e.key, r.Key) ||
		e.offset < 0 || e.offset+e.size < e.offset || e.size > blocks*Block || e.size <= (blocks-1)*Block {
		t.Fatalf("%v has %+v, which came back as %+v, %v", r, e, again, err)
	}
	// The master refuses a whole poll for one record, and the holder would send that again without end.
	check := &wire.Records{Keys: &wire.Keys{}, Files: []uint64{r.File}, Versions: []uint64{r.Version}}
	check.Keys.Append(r.Key)
	must(t, (&wire.Request{DiskPoll: &wire.DiskPoll{Check: check}}).Check())
}

// FuzzFileNames holds that a folder opens whatever else lies in it, and that each file of values is then found by its number.
func FuzzFileNames(f *testing.F) {
	for _, name := range []string{"000000000001.values", "000000000002.values.bak", "copy.values", "-00000000001.values", "9223372036854775808.values"} {
		f.Add(name)
	}
	dir, ours := f.TempDir(), []uint64{2, 999_999_999_999}
	for _, number := range ours {
		must(f, os.WriteFile(filepath.Join(dir, fileName(number)), nil, 0o600))
	}
	f.Fuzz(func(t *testing.T, name string) {
		if strings.Contains(name, "/") {
			return // It could name a file outside the folder.
		}
		stray, err := os.OpenFile(filepath.Join(dir, name), os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return // The name is taken, or no file can have it.
		}
		defer func() { must(t, errors.Join(stray.Close(), os.Remove(stray.Name()))) }()
		d := &Disk{dir: dir}
		defer func() { must(t, d.Close()) }()
		must(t, d.openFiles())
		for _, file := range d.files {
			// The index has the disk's identity under file 0, and would drop that with the file.
			if file.number == 0 || d.file(file.number) != file {
				t.Fatalf("%s is taken as file %d, and that number finds %v", file.Name(), file.number, d.file(file.number))
			}
		}
		if slices.ContainsFunc(ours, func(number uint64) bool { return d.file(number) == nil }) {
			t.Fatalf("one of the files %v is lost", ours)
		}
	})
}
