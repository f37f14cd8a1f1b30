package wire

import (
	"bytes"
	"math"
	"reflect"
	"testing"
)

// FuzzObject holds that what decodes has one size in all its copies, and encodes to what decodes the same.
func FuzzObject(f *testing.F) {
	replicas := []Replica{{1, []Extent{{1, 0, 64}}}, {2, []Extent{{2, 128, 60}, {3, MaxSize, 4}}}}
	for _, o := range []Object{
		{Version: 1, Wanted: 1, Replicas: replicas[:1]},
		{Version: 1, OnDisk: OnDisk{4, 1, MaxSize}},
		{Version: 1, OnDisk: OnDisk{4, 1, 65}, Replicas: replicas},
		{Version: math.MaxUint64, Wanted: 2, HardPin: true, Writer: 7, SoftPinEnd: 9, HasChecksum: true, Checksum: math.MaxUint32,
			Group: []byte("group"), Replicas: replicas, OnDisk: OnDisk{4, 2, 64}},
	} {
		f.Add(o.Append(nil))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var d ObjectDecoder
		r := NewReader(encoded)
		o := d.Object(&r)
		if len(d.replicas)+len(d.extents) > len(encoded)+1 {
			t.Fatalf("%d bytes took %d replicas and %d extents", len(encoded), len(d.replicas), len(d.extents))
		}
		if r.Err() != nil {
			return
		}
		sound := o.Size() > 0 && o.Size() <= MaxSize && (!o.Spilled() || o.OnDisk.Size == o.Size())
		for _, replica := range o.Replicas {
			sound = sound && replica.Size() == o.Size()
			for _, e := range replica.Extents {
				sound = sound && e.Length > 0 && e.Offset+e.Length > e.Offset
			}
		}
		r = NewReader(o.Append(nil))
		again := d.Object(&r)
		if bytes.Equal(again.Group, o.Group) {
			again.Group = o.Group // Empty or nil.
		}
		if !sound || r.Err() != nil || r.More() || !reflect.DeepEqual(again, o) {
			t.Fatalf("%+v came back as %+v, %v", o, again, r.Err())
		}
	})
}
