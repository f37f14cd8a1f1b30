// This file describes a stored value: where its bytes are and how it may
// be evicted. One encoding serves the master's index, its log, its snapshots
// and its answers, so a description is copied between them, not converted.

package wire

import (
	"slices"
)

// MaxSize bounds values and segments, which keeps sums of offsets and lengths
// far from overflow.
const MaxSize = 1 << 48

// SegmentID names one mount. A cluster never reuses it.
type SegmentID = uint32

// Extent is a span of a segment.
type Extent struct {
	Segment        SegmentID
	Offset, Length uint64
}

// Replica is one whole copy of a value: its extents, joined in order.
type Replica struct {
	// ID is that of the reservation it was written into. A cluster never reuses
	// it, so a replica that still has this ID has not moved or changed.
	ID      uint64
	Extents []Extent
}

// OnDisk is a value's copy in a holder's disk tier. The zero value is none.
type OnDisk struct {
	// Disk is an id of the same series as segments have.
	Disk       SegmentID
	File, Size uint64
}

// Object is a committed value. It has at least one replica, or a copy on disk.
type Object struct {
	// Version is unique to one put, and stays when replicas come and go.
	Version uint64
	// Wanted is the number of replicas that the put asked for.
	Wanted  uint32
	HardPin bool
	// Writer is the session that put it.
	Writer uint64
	// SoftPinEnd is in Unix milliseconds, or 0. It is wall time so that it
	// outlives a leader; nothing but the order of eviction depends on it.
	SoftPinEnd  uint64
	HasChecksum bool
	Checksum    uint32
	// Group is empty for none. After Decode it shares the input's memory.
	Group    []byte
	Replicas []Replica
	OnDisk   OnDisk
}

const (
	hasHardPin = 1 << iota
	hasSoftPin
	hasChecksum
	hasGroup
	hasWriter
	hasDisk
	lacksReplicas
	knownFlags = 1<<iota - 1
)

// Size is the number of bytes in the replica.
func (r Replica) Size() (size uint64) {
	for _, e := range r.Extents {
		size += e.Length
	}
	return size
}

// Append appends the replica's encoding.
func (r Replica) Append(b []byte) []byte {
	b = AppendUints(b, r.ID, uint64(len(r.Extents)))
	for _, e := range r.Extents {
		b = AppendUints(b, uint64(e.Segment), e.Offset, e.Length)
	}
	return b
}

// Size is the number of bytes in the value.
func (o *Object) Size() uint64 {
	if len(o.Replicas) == 0 {
		return o.OnDisk.Size
	}
	return o.Replicas[0].Size()
}

// Spilled reports whether the object has a copy on disk.
func (o *Object) Spilled() bool { return o.OnDisk.Disk != 0 }

// Has reports whether the object has the replica with this ID.
func (o *Object) Has(id uint64) bool {
	return slices.ContainsFunc(o.Replicas, func(r Replica) bool { return r.ID == id })
}

// Append appends the object's encoding.
func (o *Object) Append(b []byte) []byte {
	flags := Flag(o.HardPin)*hasHardPin | Flag(o.SoftPinEnd != 0)*hasSoftPin |
		Flag(o.HasChecksum)*hasChecksum | Flag(len(o.Group) > 0)*hasGroup | Flag(o.Writer != 0)*hasWriter |
		Flag(o.Spilled())*hasDisk | Flag(len(o.Replicas) == 0)*lacksReplicas
	b = AppendUints(b, flags, o.Version, uint64(o.Wanted))
	if flags&hasSoftPin != 0 {
		b = AppendUints(b, o.SoftPinEnd)
	}
	if flags&hasChecksum != 0 {
		b = AppendUints(b, uint64(o.Checksum))
	}
	if flags&hasGroup != 0 {
		b = AppendBytes(b, o.Group)
	}
	if flags&hasWriter != 0 {
		b = AppendUints(b, o.Writer)
	}
	if flags&hasDisk != 0 {
		b = AppendUints(b, uint64(o.OnDisk.Disk), o.OnDisk.File, o.OnDisk.Size)
	}
	if flags&lacksReplicas != 0 {
		return b
	}
	return AppendReplicas(b, o.Replicas)
}

// AppendReplicas appends the encoding of a list of replicas.
func AppendReplicas(b []byte, replicas []Replica) []byte {
	b = AppendUints(b, uint64(len(replicas)))
	for _, r := range replicas {
		b = r.Append(b)
	}
	return b
}

// VersionOf returns the version of an encoded object.
func VersionOf(encoded []byte) uint64 {
	r := NewReader(encoded)
	r.Uint()
	return r.Uint()
}

// ObjectDecoder decodes into shared arrays, so that a batch costs a few allocations
// and not some per key. What it returned stays valid until Reset.
type ObjectDecoder struct {
	replicas []Replica
	extents  []Extent
}

// NewObjectDecoder returns a decoder with room for n objects of one extent each.
func NewObjectDecoder(n int) ObjectDecoder {
	return ObjectDecoder{make([]Replica, 0, n), make([]Extent, 0, n)}
}

// Reset lets the decoder reuse its memory.
func (d *ObjectDecoder) Reset() { d.replicas, d.extents = d.replicas[:0], d.extents[:0] }

// Object reads an object.
func (d *ObjectDecoder) Object(r *Reader) (o Object) {
	flags := r.Uint()
	if flags&^knownFlags != 0 {
		r.Fail()
	}
	o.Version, o.Wanted = r.Uint(), r.Uint32()
	o.HardPin, o.HasChecksum = flags&hasHardPin != 0, flags&hasChecksum != 0
	if flags&hasSoftPin != 0 {
		o.SoftPinEnd = r.Uint()
	}
	if o.HasChecksum {
		o.Checksum = r.Uint32()
	}
	if flags&hasGroup != 0 {
		o.Group = r.Bytes()
	}
	if flags&hasWriter != 0 {
		o.Writer = r.Uint()
	}
	if flags&hasDisk != 0 {
		o.OnDisk = OnDisk{r.Uint32(), r.Uint(), r.Uint()}
	}
	if flags&lacksReplicas == 0 {
		o.Replicas = d.Replicas(r)
	}
	if size := o.Size(); flags&(hasDisk|lacksReplicas) != 0 && (!o.Spilled() || size == 0 || size > MaxSize || size != o.OnDisk.Size) {
		r.Fail()
	}
	return o
}

// Replicas reads a list of at least one replica, all of one size.
func (d *ObjectDecoder) Replicas(r *Reader) []Replica {
	first := len(d.replicas)
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		replica := d.Replica(r)
		if len(d.replicas) > first && replica.Size() != d.replicas[first].Size() {
			r.Fail()
		}
		d.replicas = append(d.replicas, replica)
	}
	if len(d.replicas) == first {
		r.Fail()
	}
	return slices.Clip(d.replicas[first:])
}

// Replica reads a replica of at least one byte.
func (d *ObjectDecoder) Replica(r *Reader) Replica {
	id, first := r.Uint(), len(d.extents)
	var size uint64
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		e := Extent{r.Uint32(), r.Uint(), r.Uint()}
		if size += e.Length; e.Offset > MaxSize || e.Length == 0 || e.Length > MaxSize || size > MaxSize {
			r.Fail()
		}
		d.extents = append(d.extents, e)
	}
	if size == 0 {
		r.Fail()
	}
	return Replica{id, slices.Clip(d.extents[first:])}
}

// SkipReplica passes over a replica without checking it.
func SkipReplica(r *Reader) {
	r.Skip(1)
	r.Skip(3 * r.Count())
}
