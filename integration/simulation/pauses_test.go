//go:build simulation

package simulation

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"time"
)

// place is where a thread may pause, as enough frames of its stack to see past package sys.
type place [4]uintptr

// pauses makes threads sleep at some of the places where they read the clock, or else take a lock.
type pauses struct {
	atClockReads bool
	// Places are numbered as they are met, and those whose number leaves a certain rest are chosen. Choosing
	// places and not calls gives a rare one the same chance as a busy one.
	oneIn, rest int
	// At a chosen place a call sleeps with this probability, for up to longest.
	probability float64
	longest     time.Duration

	mu      sync.Mutex
	rng     *rand.Rand
	numbers map[place]int
}

// pauseAt returns a fault's begin.
func pauseAt(clockReads bool, oneIn int, longest ...time.Duration) func(n, _ *node, rng *rand.Rand) (heal func()) {
	return func(n, _ *node, rng *rand.Rand) func() {
		p, s := n.current, &pauses{atClockReads: clockReads, oneIn: oneIn, rest: rng.IntN(oneIn), probability: pick(rng, 0.1, 0.3),
			longest: pick(rng, longest...), rng: rand.New(rand.NewPCG(rng.Uint64(), 0)), numbers: map[place]int{}}
		p.pauses.Store(s)
		return func() { p.pauses.CompareAndSwap(s, nil) }
	}
}

// next returns how long the calling thread is to sleep.
func (s *pauses) next() time.Duration {
	var at place
	runtime.Callers(4, at[:])
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, met := s.numbers[at]; !met {
		s.numbers[at] = len(s.numbers)
	}
	if s.numbers[at]%s.oneIn != s.rest || s.rng.Float64() >= s.probability {
		return 0
	}
	return span{0, s.longest}.draw(s.rng)
}
