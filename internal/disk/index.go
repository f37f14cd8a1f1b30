package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/mooncake/mooncake/internal/wire"
)

const (
	keySize = 16
	sumSize = 4
)

var errGone = errors.New("the disk has no such value")

// index maps a file's number and a version, both big-endian, to an entry. Files
// start at 1, and the key of two zeros has the cluster and the disk's id.
type index struct {
	db *pebble.DB
	// working ends when Pebble has given up, after which it cannot be written or closed.
	working context.Context
	giveUp  context.CancelCauseFunc
}

// entry is stored as its numbers, then its two byte strings, as wire.AppendUints and wire.AppendBytes encode them.
type entry struct {
	offset, size int64
	key          []byte
	sums         []byte // a little-endian CRC-32C for each block
}

func (e *entry) append(b []byte) []byte {
	return wire.AppendBytes(wire.AppendBytes(wire.AppendUints(b, uint64(e.offset), uint64(e.size)), e.key), e.sums)
}

func decodeEntry(b []byte) (entry, error) {
	r := wire.NewReader(b)
	offset, size, key, sums := r.Uint(), r.Uint(), r.Bytes(), r.Bytes()
	if r.More() || offset > wire.MaxSize || size > wire.MaxSize || uint64(len(sums)) != (size+Block-1)/Block*sumSize {
		r.Fail()
	}
	return entry{int64(offset), int64(size), key, sums}, r.Err()
}

func indexKey(file, version uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, keySize), file), version)
}

func (x *index) get(file, version uint64) ([]byte, error) {
	value, closer, err := x.db.Get(indexKey(file, version))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, errGone
	}
	if err != nil {
		return nil, err
	}
	return slices.Clone(value), closer.Close()
}

// identity gives zeros for a new index.
func (x *index) identity() (cluster, id uint64, err error) {
	value, err := x.get(0, 0)
	if errors.Is(err, errGone) {
		return 0, 0, nil
	}
	r := wire.NewReader(value)
	cluster, id = r.Uint(), r.Uint()
	return cluster, id, errors.Join(err, r.Err())
}

func (x *index) reset(cluster uint64) (id uint64, err error) {
	id = rand.Uint64() | 1
	return id, x.write(func(b *pebble.Batch) error {
		return errors.Join(b.DeleteRange(indexKey(1, 0), indexKey(^uint64(0), 0), nil), b.Set(indexKey(0, 0), wire.AppendUints(nil, cluster, id), nil))
	})
}

func (x *index) find(file, version uint64) (entry, error) {
	value, err := x.get(file, version)
	if err != nil {
		return entry{}, err
	}
	return decodeEntry(value)
}

func (x *index) add(file uint64, values []Value, entries []entry) error {
	return x.write(func(b *pebble.Batch) (err error) {
		var encoded []byte
		for i := 0; i < len(values) && err == nil; i++ {
			encoded = entries[i].append(encoded[:0])
			err = b.Set(indexKey(file, values[i].Version), encoded, nil)
		}
		return err
	})
}

func (x *index) remove(records []Record) error {
	return x.write(func(b *pebble.Batch) (err error) {
		for _, r := range records {
			if r.File != 0 {
				err = errors.Join(err, b.Delete(indexKey(r.File, r.Version), nil))
			}
		}
		return err
	})
}

func (x *index) removeFile(file uint64) error {
	return x.write(func(b *pebble.Batch) error { return b.DeleteRange(indexKey(file, 0), indexKey(file+1, 0), nil) })
}

// records passes over malformed rows. The master would refuse a whole page for one key of an impossible length.
func (x *index) records(after Record, n int) (records []Record, err error) {
	// A zero byte more gives the very next key, where adding to the version could wrap around.
	first := append(indexKey(after.File, after.Version), 0)
	if after.File == 0 {
		first = indexKey(1, 0)
	}
	it, err := x.db.NewIter(&pebble.IterOptions{LowerBound: first})
	if err != nil {
		return nil, err
	}
	for it.First(); it.Valid() && len(records) < n; it.Next() {
		if e, err := decodeEntry(it.Value()); err == nil && len(it.Key()) == keySize && len(e.key) > 0 && len(e.key) <= wire.MaxScopedKey {
			records = append(records, Record{binary.BigEndian.Uint64(it.Key()), binary.BigEndian.Uint64(it.Key()[8:]), slices.Clone(e.key)})
		}
	}
	return records, it.Close()
}
