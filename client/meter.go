package client

import (
	"context"
	"errors"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

// meter counts a client's calls, and turns the counts into reports for the master.
// A call takes its lock once for its results, and once for each holder.
type meter struct {
	mu sys.Mutex
	// What has happened since the last report was made.
	fresh   observe.Counts
	traffic map[way]*wire.Traffic

	// The sum of the reports made, their number, and the last until a master has it.
	total    observe.Counts
	sequence uint64
	unsent   *wire.Report
}

type way struct {
	segment wire.SegmentID
	path    wire.Traffic_Path
}

// outcomes is how the keys of one get ended.
type outcomes struct{ hits, misses, errors uint64 }

// A value whose holders do not answer reads as a miss, but is a fault.
func (o *outcomes) note(err error) {
	switch {
	case err == nil:
		o.hits++
	case errors.Is(err, ErrNotFound) && !errors.Is(err, ErrUnreachable):
		o.misses++
	default:
		o.errors++
	}
}

func (m *meter) countGets(began time.Time, results []Result, fromDisk uint64) {
	if len(results) == 0 {
		return
	}
	var o outcomes
	for i := range results {
		o.note(results[i].Err)
	}
	took := time.Since(began)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fresh.Hits += o.hits
	m.fresh.Misses += o.misses
	m.fresh.GetErrors += o.errors
	m.fresh.DiskHits += min(fromDisk, o.hits)
	m.fresh.GetTimes.Note(took)
}

// countStats counts the gets that end at their StatForRead.
func (m *meter) countStats(infos []Info) {
	var o outcomes
	for i := range infos {
		o.note(infos[i].Err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fresh.Misses += o.misses
	m.fresh.GetErrors += o.errors
}

func (m *meter) countPuts(began time.Time, errs []error) {
	if len(errs) == 0 {
		return
	}
	var failed uint64
	for _, err := range errs {
		if err != nil {
			failed++
		}
	}
	took := time.Since(began)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fresh.Puts += uint64(len(errs)) - failed
	m.fresh.PutErrors += failed
	m.fresh.PutTimes.Note(took)
}

// countTransfer counts the bytes of the moves that have succeeded.
func (m *meter) countTransfer(t *transfer, write bool) {
	for _, done := range t.moves {
		if done.err == nil {
			m.countMove(done, write)
		}
	}
}

func (m *meter) countMove(done *move, write bool) {
	var bytes uint64
	for i := range done.ranges {
		bytes += uint64(len(done.ranges[i].Local))
	}
	for i := range done.wants {
		if !done.missing[done.wants[i].Version] {
			bytes += uint64(len(done.wants[i].Local))
		}
	}
	w := way{done.holder.Id, done.holder.path()}
	m.mu.Lock()
	defer m.mu.Unlock()
	moved := m.traffic[w]
	if moved == nil {
		if m.traffic == nil {
			m.traffic = map[way]*wire.Traffic{}
		}
		moved = &wire.Traffic{Segment: w.segment, Path: w.path}
		m.traffic[w] = moved
	}
	if write {
		moved.Written += bytes
	} else {
		moved.Read += bytes
	}
}

func (h *holder) path() wire.Traffic_Path {
	if h.disk {
		return wire.Traffic_PATH_DISK
	}
	switch h.lastPath() {
	case engine.PathOwn:
		return wire.Traffic_PATH_OWN
	case engine.PathSharedMemory:
		return wire.Traffic_PATH_SHM
	case engine.PathRDMA:
		return wire.Traffic_PATH_RDMA
	}
	return wire.Traffic_PATH_TCP
}

// report returns what the next heartbeat should carry, if anything. That stays the
// same until it is delivered, so that the master can tell a repeat.
func (m *meter) report(stats engine.Stats) *wire.Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fresh.RDMAFallbacks = stats.RDMAFallbacks - min(stats.RDMAFallbacks, m.total.RDMAFallbacks)
	if m.unsent == nil && (m.fresh != observe.Counts{} || len(m.traffic) > 0) {
		m.sequence++
		m.unsent = m.describe(m.fresh)
		m.total.Add(m.unsent)
		m.fresh = observe.Counts{}
		clear(m.traffic)
	}
	return m.unsent
}

func (m *meter) describe(c observe.Counts) *wire.Report {
	r := &wire.Report{Sequence: m.sequence, Hits: c.Hits, Misses: c.Misses, GetErrors: c.GetErrors, DiskHits: c.DiskHits,
		Puts: c.Puts, PutErrors: c.PutErrors, GetTimes: c.GetTimes.Take(), PutTimes: c.PutTimes.Take(), RdmaFallbacks: c.RDMAFallbacks}
	for _, moved := range m.traffic {
		r.Traffic = append(r.Traffic, moved)
	}
	return r
}

func (m *meter) delivered(r *wire.Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unsent == r {
		m.unsent = nil
	}
}

// counts returns all that has happened so far.
func (m *meter) counts(stats engine.Stats) observe.Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := m.total
	counts.Add(m.describe(m.fresh))
	counts.RDMAFallbacks = stats.RDMAFallbacks
	return counts
}

// lastReports delivers what no heartbeat will. These name no roster, and so claim to have cut nobody off.
func (s *session) lastReports(ctx context.Context) {
	c := s.client
	for range 2 { // One may be left from a heartbeat that failed.
		report := c.meter.report(c.engine.Stats())
		if report == nil {
			return
		}
		if _, err := c.masters.Heartbeat(ctx, &wire.HeartbeatRequest{Session: s.ref, Topology: s.topology.Load().listed.GetVersion(),
			TakesNews: true, Version: sys.Version, Report: report}); err != nil {
			return
		}
		c.meter.delivered(report)
	}
}
