package replicated

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/internal/wire"
)

// Audit works out all that is derived anew, and compares. It fails if two extents
// overlap, or a byte is unaccounted for. It reads every object, and so is for tests.
func (v *View) Audit() error {
	used, totals, census := map[wire.SegmentID][]allocator.Range{}, Totals{}, newCensus()
	v.Outline(func(e wire.Extent, _ uint64, _ bool) { used[e.Segment] = append(used[e.Segment], rangeOf(e)) })
	for _, c := range v.sessions {
		for res := range c.reservations.all() {
			totals.count(c, res, res.Size())
		}
	}
	for _, c := range v.cooling {
		totals.Cooling += c.Length
	}
	census.pinsFrom = v.census.pinsFrom
	var decoder wire.ObjectDecoder
	for id := range v.Objects().All() {
		o := v.Object(id, &decoder)
		census.count(&o, 1)
		if sole := v.objects.Extra(id).soleSegment; sole != soleSegmentOf(&o) {
			return fmt.Errorf("%q has the sole segment %d, want %d", v.objects.Key(id), sole, soleSegmentOf(&o))
		}
	}
	if totals != v.totals || !reflect.DeepEqual(census, v.census) {
		return fmt.Errorf("the totals are %+v and %v, want %+v and %v", v.totals, v.census, totals, census)
	}
	for _, seg := range append(inOrder(v.away), v.pool.ring...) {
		if seg.kept != (v.keptByRegion[seg.Region] == seg) {
			return fmt.Errorf("segment %d is kept: %v, and the index of regions disagrees", seg.Id, seg.kept)
		}
		want, err := allocator.Rebuild(seg.Size, used[seg.Id])
		if err != nil {
			return err
		}
		if want.Available() != seg.Available() {
			return fmt.Errorf("segment %d has %d bytes free, want %d", seg.Id, seg.Available(), want.Available())
		}
	}
	return errors.Join(v.auditIndexes(), v.auditTenants())
}

func (v *View) auditTenants() error {
	want := tenants{byName: map[string]*Tenant{}}
	hold := func(t *Tenant, extents []wire.Extent) {
		for _, e := range extents {
			t.held += wire.Flag(v.segments[e.Segment] != nil) * e.Length
		}
	}
	for _, c := range v.sessions {
		t := want.obtain(c.identity.Tenant)
		t.sessions++
		for res := range c.reservations.all() {
			hold(t, res.Extents)
			t.stashed += wire.Flag(res.stash) * res.Size()
		}
	}
	var decoder wire.ObjectDecoder
	for id := range v.Objects().All() {
		key, o := wire.NewReader(v.objects.Key(id)), v.Object(id, &decoder)
		t := want.obtain(string(key.Bytes()))
		t.count(&o, 1)
		for _, replica := range o.Replicas {
			hold(t, replica.Extents)
		}
	}
	for _, got := range v.tenants.all {
		t := want.obtain(got.name)
		if t.quota, t.Notes = got.quota, got.Notes; *t != *got {
			return fmt.Errorf("a tenant is %+v, want %+v", *got, *t)
		}
		want.dropIfUnused(t)
	}
	if len(want.all) != len(v.tenants.all) {
		return fmt.Errorf("there are %d tenants, want %d", len(v.tenants.all), len(want.all))
	}
	return nil
}

func (v *View) auditIndexes() error {
	want, held, live := newPool(), map[*Session][]*Segment{}, byName[*Session]{}
	for i, seg := range inOrder(v.segments) {
		if seg.place != i || v.pool.room[i] < seg.Largest() {
			return fmt.Errorf("segment %d has place %d and room for %d, want %d and %d", seg.Id, seg.place, v.pool.room[i], i, seg.Largest())
		}
		host := seg.host
		want.add(seg)
		seg.host = host
		held[seg.holder] = append(held[seg.holder], seg)
	}
	if got := &v.pool; got.size != want.size || got.free != want.free || got.draining != want.draining ||
		!slices.Equal(got.ring, want.ring) || !maps.EqualFunc(got.named, want.named, slices.Equal) {
		return fmt.Errorf("the pool is %+v, want %+v", *got, want)
	}
	sameHost := func(a, b *Host) bool {
		return a.size == b.size && a.free == b.free && slices.Equal(a.segments, b.segments) && a.segments[0].host == a && slices.Contains(v.pool.hosts, a)
	}
	if len(v.pool.hosts) != len(want.hosts) || !maps.EqualFunc(v.pool.hostNamed, want.hostNamed, sameHost) {
		return fmt.Errorf("the hosts are %v, want %v", v.pool.hostNamed, want.hostNamed)
	}
	for _, c := range inOrder(v.sessions) {
		if !slices.Equal(c.segments, held[c]) {
			return fmt.Errorf("session %d lists the segments %v, want %v", c.ID(), c.segments, held[c])
		}
		if c.live() {
			live.add(c.identity.Name, c)
		}
	}
	if !maps.EqualFunc(v.liveNamed, live, slices.Equal) {
		return fmt.Errorf("the sessions by name are %v, want %v", v.liveNamed, live)
	}
	return nil
}

// Position names the last entry that took effect, for tests that cannot import Counters.
func (v *View) Position() (cluster, applied uint64) { return v.counters.Cluster, v.counters.Applied }

// Outline calls use for each extent that is not free, with the id of its reservation or 0, and
// returns the mounted segments. It reads every object, and so is for tests.
func (v *View) Outline(use func(e wire.Extent, reservation uint64, inObject bool)) (mounted []*wire.Segment) {
	for _, c := range v.sessions {
		for res := range c.reservations.all() {
			for _, e := range res.Extents {
				use(e, res.ID, false)
			}
		}
	}
	for _, c := range v.cooling {
		use(c.Extent, 0, false)
	}
	var decoder wire.ObjectDecoder
	for id := range v.Objects().All() {
		for _, replica := range v.Object(id, &decoder).Replicas {
			for _, e := range replica.Extents {
				use(e, 0, true)
			}
		}
	}
	for _, seg := range v.pool.ring {
		mounted = append(mounted, seg.Segment)
	}
	return mounted
}

// Dump prints the whole state, alike on members that have applied the same entries. It is for tests.
func (v *View) Dump() string {
	var lines []string
	for id := range v.Objects().All() {
		lines = append(lines, fmt.Sprintf("%q %x", v.objects.Key(id), v.objects.Value(id)))
	}
	slices.Sort(lines)
	return fmt.Sprintf("format %d %x\n%s", v.counters.Format, v.appendTables(nil), strings.Join(lines, "\n"))
}
