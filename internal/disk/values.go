package disk

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/mooncake/mooncake/internal/crc"
	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// Block is the part of a value that one checksum covers.
	Block = load.Block
	// An append has two buffers of this size, and fills one while the other is being written.
	bufferSize = 4 << 20
)

var (
	errPiece   = errors.New("the piece is not whole blocks of the value")
	errDamaged = errors.New("the bytes do not match their checksum")
)

// Value is one to append.
type Value struct {
	Key     []byte
	Version uint64
	Size    int64
}

// Part asks for the bytes of value Index from Offset on.
type Part struct {
	Index  int
	Offset int64
	Into   []byte
}

// Append writes values, whose bytes it gets from fill, and returns their file.
func (d *Disk) Append(values []Value, fill func([]Part) error) (number uint64, err error) {
	if d.spare() <= 0 {
		return 0, errors.New("its file system is nearly full")
	}
	if d.current == nil || d.current.end >= min(maxFileSize, d.limit/filesPerLimit) {
		if err := d.startFile(); err != nil {
			return 0, err
		}
	}
	f, start, entries := d.current, d.current.end, make([]entry, len(values))
	defer f.measure()
	if err = d.write(values, entries, fill); err == nil {
		err = d.index.add(f.number, values, entries)
	}
	if err != nil {
		_ = f.Truncate(start)
		if d.current = nil; start == 0 {
			_ = d.removeFile(f)
		}
	}
	return f.number, err
}

// write cuts values only between blocks. What a buffer has beyond its last whole
// sector is carried over to the next, so that each value is contiguous in the file.
func (d *Disk) write(values []Value, entries []entry, fill func([]Part) error) (err error) {
	var parts []Part
	var writing errgroup.Group
	defer func() { err = cmp.Or(err, writing.Wait()) }()
	f, used, buffer, other := d.current, int64(0), d.buffer[:bufferSize], d.buffer[bufferSize:]
	flush := func(length int64) error {
		if err := fill(parts); err != nil {
			return err
		}
		for _, p := range parts {
			for block := range slices.Chunk(p.Into, Block) {
				entries[p.Index].sums = binary.LittleEndian.AppendUint32(entries[p.Index].sums, crc.Update(0, block))
			}
		}
		clear(buffer[used:max(used, length)])
		if err := writing.Wait(); err != nil {
			return err
		}
		full, at := buffer[:length], f.end
		writing.Go(func() error {
			_, err := f.WriteAt(full, at)
			return err
		})
		f.end, parts, used = f.end+length, parts[:0], int64(copy(other, buffer[min(used, length):used]))
		buffer, other = other, buffer
		return nil
	}
	for i, v := range values {
		entries[i] = entry{offset: f.end + used, size: v.Size, key: v.Key}
		for done := int64(0); done < v.Size; {
			n := min(v.Size-done, (bufferSize-used)/Block*Block)
			if n > 0 {
				parts, used, done = append(parts, Part{i, done, buffer[used:][:n]}), used+n, done+n
			} else if err := flush(used / sector * sector); err != nil {
				return err
			}
		}
	}
	return flush(roundUp(used))
}

// Load implements load.Disk.
func (d *Disk) Load(id uint64, piece *wire.Piece, into []byte) (at int64, ok bool) {
	at, err := d.read(id, piece, into)
	if err != nil && !errors.Is(err, errGone) {
		d.log.Warn("a value on disk cannot be read, and becomes a miss; check the disk", "folder", d.dir, "error", err)
	}
	return at, err == nil
}

func (d *Disk) read(id uint64, piece *wire.Piece, into []byte) (at int64, err error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	f := d.file(piece.File)
	if f == nil || id != d.id.Load() {
		return 0, errGone
	}
	e, err := d.index.find(piece.File, piece.Version)
	if err != nil {
		return 0, err
	}
	size := uint64(e.size)
	if piece.Offset%Block != 0 || piece.Offset > size || piece.Length > size-piece.Offset ||
		piece.Length%Block != 0 && piece.Offset+piece.Length != size {
		return 0, errPiece
	}
	start := e.offset + int64(piece.Offset)
	at = start % sector
	end := at + int64(piece.Length)
	if n, err := f.ReadAt(into[:roundUp(end)], start-at); int64(n) < end {
		return 0, fmt.Errorf("read %s: %w", f.Name(), err)
	}
	sums := e.sums[piece.Offset/Block*sumSize:]
	for block := range slices.Chunk(into[at:end], Block) {
		if crc.Update(0, block) != binary.LittleEndian.Uint32(sums) {
			if _, err := d.index.find(piece.File, piece.Version); err != nil {
				return 0, err // It was dropped during the read.
			}
			return 0, errDamaged
		}
		sums = sums[sumSize:]
	}
	return at, nil
}
