package web

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/mooncake/mooncake/internal/wire"
)

const maxBody = 1 << 20

// jobID lists the ids of a drain's segments, which a cluster never reuses. So no
// master keeps a table of jobs, and a job outlives the leader. The checksum keeps
// a mistyped id from reading as a drain whose segments have all gone.
func jobID(segments []string) string {
	list := strings.Join(segments, "-")
	return fmt.Sprintf("%s-%08x", list, crc32.ChecksumIEEE([]byte(list)))
}

// checkLeads fails unless this master holds the leader lease. If it succeeds, Stats is up to date.
func (h routes) checkLeads() error {
	_, err := h.Describe("", nil, false)
	return err
}

func (h routes) startDrain(w http.ResponseWriter, r *http.Request) (fields, error) {
	var request struct {
		Segments []string `json:"segments"`
		Targets  []string `json:"target_segments"`
	}
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&request); err != nil || len(request.Segments) == 0 {
		return nil, invalid(`the body names no segment; send {"segments": ["host:port"]}`)
	}
	if len(request.Targets) > 0 {
		return nil, invalid("target_segments is not offered, since the master places the values; leave it out")
	}
	if err := h.checkLeads(); err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(slices.Values(request.Segments)))
	var ids []string
	for _, name := range names {
		segments, err := h.named(name)
		if err != nil {
			return nil, err
		}
		for _, seg := range segments {
			ids = append(ids, fmt.Sprint(seg.ID))
		}
	}
	for _, name := range names {
		if err := h.Drain(name); err != nil {
			return nil, err
		}
	}
	return fields{"job_id": jobID(ids), "status": "CREATED"}, nil
}

func (h routes) queryDrain(_ http.ResponseWriter, r *http.Request) (fields, error) {
	job := r.URL.Query().Get("job_id")
	ids := strings.Split(job, "-")
	ids = ids[:len(ids)-1] // The last part is the checksum.
	if jobID(ids) != job {
		return nil, failure{http.StatusNotFound, -1402, "JOB_NOT_FOUND", "no such job; give the job_id that /api/v1/drain_jobs returned"}
	}
	var segments []wire.SegmentID
	for _, id := range ids {
		number, _ := strconv.ParseUint(id, 10, 32) // What is no number names no segment.
		segments = append(segments, wire.SegmentID(number))
	}
	report, err := h.DrainReport(segments)
	if err != nil {
		return nil, err
	}
	reply := fields{"job_id": job, "type_name": "DRAIN", "status": 3, "status_name": "SUCCEEDED",
		"succeeded_units": report.Moved, "migrated_bytes": report.MovedBytes, "failed_units": report.Lost}
	for _, seg := range h.Stats().Segments {
		if slices.Contains(segments, seg.ID) {
			reply["status"], reply["status_name"], reply["failed_units"] = 2, "RUNNING", 0
		}
	}
	return reply, nil
}

func cancelDrain(http.ResponseWriter, *http.Request) (fields, error) {
	return nil, failure{http.StatusNotImplemented, -1012, "NOT_SUPPORTED", "a drain cannot be cancelled; restart the holder once it has ended"}
}
