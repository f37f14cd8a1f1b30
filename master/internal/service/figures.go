package service

import (
	"slices"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/tally"
	"github.com/mooncake/mooncake/master/internal/state"
)

const (
	// SampleEvery is the step of Figures.History.
	SampleEvery = 5 * time.Second
	// HistorySpan is how far back that goes.
	HistorySpan = 5 * time.Minute

	// reportWait is the longest time between two heartbeats, and a little more.
	reportWait = 600 * time.Millisecond
	// idleAfter is when the calls that a request was part of are taken to have been reported.
	idleAfter = 2 * time.Second
)

// Figures is all that this member knows of the pool and of its use. Taking it
// costs time by the number of segments, not of keys.
type Figures struct {
	state.Stats
	Requests   Requests
	SoftPinned int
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

// Since returns what was counted after an earlier sample. Taking a snapshot from the
// leader starts a member's counts over, which must not read as a huge gain.
func (s Sample) Since(earlier Sample) Sample {
	gain := func(now, before uint64) uint64 { return now - min(now, before) }
	return Sample{s.At, gain(s.Gets, earlier.Gets), gain(s.Hits, earlier.Hits), gain(s.Puts, earlier.Puts),
		gain(s.Checked, earlier.Checked), gain(s.Leading, earlier.Leading),
		gain(s.Read, earlier.Read), gain(s.Written, earlier.Written), gain(s.Evicted, earlier.Evicted)}
}

// Recent returns what was counted over the whole history.
func (f *Figures) Recent() Sample { return f.History[len(f.History)-1].Since(f.History[0]) }

type history struct {
	mu      sync.Mutex
	samples []Sample
}

// Figures may lack the clients' last half second; see AwaitReports.
func (s *Service) Figures() *Figures {
	f := &Figures{}
	s.history.mu.Lock()
	f.History = slices.Clone(s.history.samples)
	s.history.mu.Unlock()
	s.mu.Lock()
	f.Stats, f.SoftPinned = s.state.Stats(), s.state.SoftPinned(withWallTime(clock.Now()))
	s.mu.Unlock()
	f.Requests, _ = s.ledger.copy()
	f.History = append(f.History, sample(&f.Clients, &f.Requests, f.Evicted.Values))
	return f
}

func sample(c *tally.Counts, r *Requests, evicted uint64) Sample {
	moved := c.Traffic.Total()
	return Sample{time.Now(), c.Gets(), c.Hits, c.Puts, r.Present + r.Absent, r.Leading, moved.Read, moved.Written, evicted}
}

// keepHistory samples the figures until the service ends.
func (s *Service) keepHistory() {
	ticker := time.NewTicker(SampleEvery)
	defer ticker.Stop()
	for {
		samples := s.Figures().History
		s.history.mu.Lock()
		s.history.samples = samples[max(0, len(samples)-int(HistorySpan/SampleEvery)):]
		s.history.mu.Unlock()
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
	}
}

// AwaitReports waits for each client's next heartbeat, so that the figures have
// the calls that had returned by now. It does not wait in an idle pool.
func (s *Service) AwaitReports() {
	if _, used := s.ledger.copy(); time.Since(used) > idleAfter {
		return
	}
	for asked := clock.Now(); clock.Since(asked) < reportWait; time.Sleep(reportWait / 30) {
		s.mu.Lock()
		heard := s.term == 0 || s.state.HeardSince(asked)
		s.mu.Unlock()
		if heard {
			return
		}
	}
}
