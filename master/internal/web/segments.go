package web

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/master/internal/state"
)

// named returns the segments that have the name, and an error if none has.
func (h routes) named(name string) ([]state.SegmentStats, error) {
	segments := slices.DeleteFunc(h.Stats().Segments, func(seg state.SegmentStats) bool { return seg.Name != name })
	if len(segments) == 0 {
		return nil, failure{http.StatusNotFound, -101, "SEGMENT_NOT_FOUND", fmt.Sprintf("%q is not mounted; /get_all_segments lists those that are", name)}
	}
	return segments, nil
}

// namesByID has the name of each segment and disk.
func namesByID(stats state.Stats) map[uint32]string {
	names := map[uint32]string{}
	for _, seg := range slices.Concat(stats.Segments, stats.Disks) {
		names[seg.ID] = seg.Name
	}
	return names
}

func (h routes) allSegments(w http.ResponseWriter, _ *http.Request) {
	// Engines wait until the body is not empty.
	var body strings.Builder
	for _, seg := range h.Stats().Segments {
		body.WriteString(line(seg.Name))
	}
	httpserve.Text(w, http.StatusOK, body.String())
}

func statusOf(seg state.SegmentStats) (number int, name string) {
	if seg.Draining {
		return 2, "DRAINING"
	}
	return 1, "OK"
}

func (h routes) segmentsDetail(w http.ResponseWriter, _ *http.Request) {
	details := []fields{}
	for _, seg := range h.Stats().Segments {
		_, status := statusOf(seg)
		details = append(details, fields{
			"segment_name": seg.Name, "segment_id": fmt.Sprint(seg.ID), "client_id": fmt.Sprint(seg.Session),
			"te_endpoint": seg.Name, "status": status,
			"size_bytes": seg.Capacity, "size_human": setting.FormatSize(int64(seg.Capacity)),
			"allocator_used_bytes": seg.Used, "allocator_capacity_bytes": seg.Capacity,
			"allocator_usage_percent": 100 * float64(seg.Used) / float64(seg.Capacity),
		})
	}
	httpserve.JSON(w, http.StatusOK, fields{"total_segments": len(details), "segments": details})
}

func (h routes) querySegment(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("segment")
	segments, err := h.named(name)
	if err != nil {
		httpserve.Text(w, http.StatusInternalServerError, err.Error()+"\n")
		return
	}
	var used, capacity uint64
	for _, seg := range segments {
		used, capacity = used+seg.Used, capacity+seg.Capacity
	}
	httpserve.Text(w, http.StatusOK, fmt.Sprintf("%sUsed(bytes): %d\nCapacity(bytes) : %d\n", line(name), used, capacity))
}

func (h routes) segmentStatus(_ http.ResponseWriter, r *http.Request) (fields, error) {
	name := r.URL.Query().Get("segment")
	number, status := 3, "DRAINED"
	if segments, err := h.named(name); err == nil {
		number, status = statusOf(segments[0])
	} else if !slices.Contains(h.Stats().Drained, name) {
		return nil, err
	}
	return fields{"segment": name, "status": number, "status_name": status}, nil
}
