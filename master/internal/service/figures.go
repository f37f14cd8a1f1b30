package service

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

const (
	// SampleEvery is the step of Figures.History.
	SampleEvery = 5 * time.Second
	// HistorySpan is how far back that goes.
	HistorySpan = 5 * time.Minute

	// reportWait is the longest time between two heartbeats, and a little more.
	reportWait = 600 * time.Millisecond
	// idleAfter is how long after the last request the clients are taken to have reported all of their calls.
	idleAfter = 2 * time.Second
)

// Figures is all that this member knows of the pool and of its use. The time to collect it grows with the
// number of segments and sessions, not of keys.
type Figures struct {
	state.Stats
	Settings   state.Config
	Requests   Requests
	SoftPinned int
	Tenants    []*wire.TenantStatus
	Sizing     *wire.Sizing
	// History is oldest first, and ends with the present.
	History []Sample
}

// Sample is some of the counts at one moment.
type Sample struct {
	At                     time.Time
	Gets, Hits, Puts       uint64
	Checked, Leading       uint64
	Read, Written, Evicted uint64
}

// Since returns what was counted after an earlier sample. A member's counts start over when it restores a
// snapshot from the leader, so a count that has fallen gives 0 and does not wrap around.
func (s Sample) Since(earlier Sample) Sample {
	gain := func(now, before uint64) uint64 { return now - min(now, before) }
	return Sample{s.At, gain(s.Gets, earlier.Gets), gain(s.Hits, earlier.Hits), gain(s.Puts, earlier.Puts),
		gain(s.Checked, earlier.Checked), gain(s.Leading, earlier.Leading),
		gain(s.Read, earlier.Read), gain(s.Written, earlier.Written), gain(s.Evicted, earlier.Evicted)}
}

// Recent returns what was counted over the whole history.
func (f *Figures) Recent() Sample { return f.History[len(f.History)-1].Since(f.History[0]) }

type history struct {
	mu      sys.Mutex
	samples []Sample
}

// Figures returns the present figures. Clients report their calls in heartbeats, so the last half second may
// be missing; see AwaitReports.
func (s *Service) Figures() *Figures {
	f := &Figures{Settings: s.config.State}
	s.history.mu.Lock()
	f.History = slices.Clone(s.history.samples)
	s.history.mu.Unlock()
	s.mu.Lock()
	f.Stats, f.SoftPinned = s.state.Stats(), s.state.SoftPinned(withWallTime(s.config.Now()))
	f.Tenants, f.Sizing = s.state.TenantStats(), s.state.Sizing()
	s.mu.Unlock()
	f.Requests, _ = s.ledger.copy()
	f.History = append(f.History, sample(&f.Clients, &f.Requests, f.Evicted.Values))
	return f
}

func sample(c *observe.Counts, r *Requests, evicted uint64) Sample {
	moved := c.Traffic.Total()
	return Sample{time.Now(), c.Gets(), c.Hits, c.Puts, r.Present + r.Absent, r.Leading, moved.Read, moved.Written, evicted}
}

func (s *Service) takeSample() {
	samples := s.Figures().History
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	s.history.samples = samples[max(0, len(samples)-int(HistorySpan/SampleEvery)):]
}

// AwaitReports waits for each client's next heartbeat, so that the figures have
// the calls that had returned by now. It does not wait in an idle pool.
func (s *Service) AwaitReports() {
	if _, used := s.ledger.copy(); time.Since(used) > idleAfter {
		return
	}
	for asked := s.config.Now(); s.config.Now().Sub(asked) < reportWait; time.Sleep(reportWait / 30) {
		s.mu.Lock()
		heard := s.state.Leader() == nil || s.state.Leader().HeardSince(asked)
		s.mu.Unlock()
		if heard {
			return
		}
	}
}
