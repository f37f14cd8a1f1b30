// This file decides which holders a client's calls go round, and for how long.
//
// A holder is down once a transfer has failed. Calls then do without it, so that only the first waits for a
// timeout. A holder is slow if it works, but far worse than another. Calls then use it only as a last resort.
// Probes decide when either has ended. They are real transfers, since a link that loses large packets or
// trickles still carries a greeting.

package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/transport"
)

const (
	// The pause between attempts doubles from firstPause. A probe loads a sick link, so it backs off further
	// than a settlement does.
	firstPause     = 125 * time.Millisecond
	maxSettlePause = time.Second
	maxProbePause  = 4 * time.Second

	// Trouble that returns within relapseTime of its end is a relapse, and shows that a probe proves little.
	// The next probe is then put off, for twice as long after each relapse in a row.
	relapseTime   = 5 * time.Second
	firstHoldOff  = 4 * time.Second
	maxHoldOff    = 16 * time.Second
	pauseVariance = 0.25

	// A transfer that takes this part of the stall timeout has its holder examined.
	suspectPart = 16
	// A holder is fast if a typical step of engine.Peer.Pace takes at most this part of the stall timeout. It is slow
	// if every step takes more, and slowFactor times as long as a fast holder's. That ends once it is fast, or
	// within soundFactor of another. The gap keeps a holder near the limit from coming and going.
	fastPart    = 64
	slowFactor  = 4
	soundFactor = 2
	// spareYardsticks is how many holders a client may connect to only to compare others with them.
	spareYardsticks = 4
)

// errSlow ends a transfer that can be made with a faster holder.
var errSlow = errors.New("the holder is much slower than another")

func doubling(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: pauseVariance}
}

// retry calls attempt until it succeeds or ctx ends.
func retry(ctx context.Context, longestPause time.Duration, attempt func() bool) {
	for pauses := doubling(firstPause, longestPause); ctx.Err() == nil && !attempt(); {
		_ = sys.Sleep(ctx, pauses.NextBackOff())
	}
}

// trouble is a flag that stays set until a probe passes. Whoever has set it owns the other fields.
type trouble struct {
	atomic.Bool
	ended    time.Time
	holdOffs *backoff.ExponentialBackOff
}

// begin sets one of a holder's flags, because of something that started at since, and reports whether it was
// clear. The flag is cleared again once over reports true.
func (s *session) begin(h *holder, t *trouble, since time.Time, over func() bool) bool {
	if h.mounted().Err() != nil || !t.CompareAndSwap(false, true) {
		return false
	}
	troubles := s.topology.Load().troubles
	troubles.Add(1)
	var holdOff time.Duration
	if well := since.Sub(t.ended); t.holdOffs == nil || well > relapseTime {
		t.holdOffs = doubling(firstHoldOff, maxHoldOff)
	} else if well >= 0 { // Otherwise this is what was left of the last trouble.
		holdOff = t.holdOffs.NextBackOff()
	}
	go func() {
		_ = sys.Sleep(h.mounted(), holdOff)
		retry(h.mounted(), maxProbePause, over)
		t.ended = time.Now()
		t.Store(false)
		troubles.Add(-1)
	}()
	return true
}

// giveUpOn marks the holder of a failed move as down.
func (s *session) giveUpOn(m *move) {
	h := m.holder
	var sample []load.Want
	if len(m.wants) > 0 {
		sample = []load.Want{m.wants[0]}
		sample[0].Local = make([]byte, 1)
	}
	if s.begin(h, &h.down, m.began, func() bool { return h.works(sample) }) {
		s.client.config.Logger.Warn("a holder does not answer; calls go round it until it does", "holder", h.Address, "error", m.err)
	}
}

// works waits until the holder answers at all, and reports whether it passes a probe. A disk must also
// answer a request for the sample.
func (h *holder) works(sample []load.Want) bool {
	h.settle()
	if !h.disk {
		return h.peer().Probe(h.mounted(), transport.RegionID(h.Region)) == nil
	}
	_, err := h.peer().ReadDisk(h.mounted(), h.Region, sample)
	return err == nil && h.peer().Probe(h.mounted(), 0) == nil
}

// settle returns once no write that has failed can still land on the segment,
// or once the segment or the session is gone.
func (h *holder) settle() {
	retry(h.mounted(), maxSettlePause, func() bool { return h.peer().Settle(h.mounted()) == nil })
}

func (h *holder) troubled() bool { return h.down.Load() || h.slow.Load() }

// mayBeSlow reports whether the way to the holder is TCP, or is yet to be chosen. Shared memory has no link
// to be slow, and RDMA gives way to TCP if it is. A container on this host may well be behind a slow link.
func (h *holder) mayBeSlow() bool {
	path := h.lastPath()
	return !h.disk && h.nearness < 2 && (path == engine.PathTCP || path == "")
}

// suspect has a holder examined, because a transfer takes long. That alone proves nothing: the transfer may be
// large, or wait behind others. If the examiner is busy, a later suspicion will do.
func (s *session) suspect(h *holder) {
	if !h.troubled() && h.mayBeSlow() {
		select {
		case s.suspects <- h:
		default:
		}
	}
}

// examineSuspects runs until the session ends. It rests between examinations, so that probes add little to a
// link that is merely busy.
func (s *session) examineSuspects() {
	for s.life.Err() == nil {
		select {
		case <-s.life.Done():
		case h := <-s.suspects:
			began := time.Now()
			if s.lags(h) && s.begin(h, &h.slow, began, func() bool { return s.keepsUp(h) }) {
				s.client.config.Logger.Warn("a holder is much slower than others, so calls prefer those; check its link", "holder", h.Address)
			}
			_ = sys.Sleep(s.life, s.client.engine.StallTimeout()/2)
		}
	}
}

// lags reports whether a holder is slow. It takes a fast one to show that. Without one, the cause may be this
// host's own link or processor, and going elsewhere would not help.
func (s *session) lags(h *holder) bool {
	other := s.yardstick(h)
	if other == nil {
		return false
	}
	_, usual, ok := s.pace(other)
	if !ok || usual > s.fastStep() {
		return false
	}
	best, _, ok := s.pace(h)
	return ok && best > max(s.fastStep(), slowFactor*usual)
}

// keepsUp reports whether a holder that was slow no longer is. One that has no other to lag behind is not.
func (s *session) keepsUp(h *holder) bool {
	other := s.yardstick(h)
	if other == nil || !h.mayBeSlow() {
		return true
	}
	_, own, ok := s.pace(h)
	if !ok || own <= s.fastStep() {
		return ok
	}
	_, usual, ok := s.pace(other)
	return ok && own <= soundFactor*usual
}

// yardstick picks a holder to compare h with, or nil. If h is on another host, so must that
// be, since this host's own link may be the narrow one.
//
// It takes one that calls have reached over TCP, or one of a few others. Those are the same each time, so that
// examinations do not connect to the whole fleet by and by, and they differ from client to client.
func (s *session) yardstick(h *holder) *holder {
	var others []*holder
	all, spares := s.topology.Load().ordered, spareYardsticks
	for i := range all {
		o := all[(s.ref.Id+uint64(i))%uint64(len(all))]
		if o.Address == h.Address || o.troubled() || o.nearness > h.nearness {
			continue
		}
		if spares--; o.mayBeSlow() && (spares >= 0 || o.lastPath() == engine.PathTCP) {
			others = append(others, o)
		}
	}
	if len(others) == 0 {
		return nil
	}
	return others[rand.IntN(len(others))]
}

// pace returns the best and the median of the steps that a holder makes within the stall timeout. If it makes
// none, both are that timeout.
func (s *session) pace(h *holder) (best, typical time.Duration, ok bool) {
	var steps []time.Duration
	limit := s.client.engine.StallTimeout()
	err := socket.Patiently(h.mounted(), limit, func(ctx context.Context) (err error) {
		steps, err = h.peer().Pace(ctx, transport.RegionID(h.Region))
		return err
	})
	if ok = err == nil || errors.Is(err, engine.ErrStalled); len(steps) == 0 {
		return limit, limit, ok
	}
	return steps[0], steps[(len(steps)-1)/2], ok
}

func (s *session) fastStep() time.Duration { return s.client.engine.StallTimeout() / fastPart }
