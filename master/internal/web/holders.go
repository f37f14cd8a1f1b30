package web

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/master/internal/state"
)

// holder is the segments and the disk that have one name.
type holder struct {
	Name, Host       string
	Memory, Disk     fill
	Draining, Silent bool
	traffic          observe.Traffic
}

type fill struct{ Used, Capacity uint64 }

// holdersOf gathers the segments and disks into holders, sorted by name.
func holdersOf(stats *state.Stats) []*holder {
	byName := map[string]*holder{}
	add := func(seg *state.SegmentStats, space func(*holder) *fill) {
		h := cmp.Or(byName[seg.Name], &holder{Name: seg.Name, Host: seg.Host})
		byName[seg.Name], h.Draining, h.Silent = h, h.Draining || seg.Draining, h.Silent || seg.Silent
		space(h).Used += seg.Used
		space(h).Capacity += seg.Capacity
		for i, moved := range seg.Traffic {
			h.traffic[i].Read += moved.Read
			h.traffic[i].Written += moved.Written
		}
	}
	for i := range stats.Segments {
		add(&stats.Segments[i], func(h *holder) *fill { return &h.Memory })
	}
	for i := range stats.Disks {
		add(&stats.Disks[i], func(h *holder) *fill { return &h.Disk })
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *holder) int { return cmp.Compare(a.Name, b.Name) })
}

type pathUse struct {
	Name string
	observe.Bytes
}

// Paths lists the data paths by which clients have reached the holder.
func (h *holder) Paths() (used []pathUse) {
	for i, moved := range h.traffic {
		if moved != (observe.Bytes{}) {
			used = append(used, pathUse{observe.Paths[i], moved})
		}
	}
	return used
}

func diskFill(stats *state.Stats) (all fill) {
	for _, d := range stats.Disks {
		all = fill{all.Used + d.Used, all.Capacity + d.Capacity}
	}
	return all
}
