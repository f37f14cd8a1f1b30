package rdma

import (
	"slices"
	"sync"
	"time"
)

const (
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 8 * time.Second
)

// pair is one of our ports and one of the holder's, by their places in the lists.
type pair struct{ ours, theirs int }

// pairUp chooses pairs such that every port which can be used is. Ports of the
// same name go together, since in a rail-optimised network only they share a switch.
func pairUp(ours, theirs []*portState, allowed func(pair) bool) (pairs []pair) {
	load := [2][]int{make([]int, len(ours)), make([]int, len(theirs))}
	var possible []pair
	add := func(p pair) {
		pairs = append(pairs, p)
		load[0][p.ours]++
		load[1][p.theirs]++
	}
	for i := range ours {
		for j := range theirs {
			if len(routes(ours[i], theirs[j])) > 0 && allowed(pair{i, j}) {
				if possible = append(possible, pair{i, j}); ours[i].Name == theirs[j].Name {
					add(pair{i, j})
				}
			}
		}
	}
	for {
		possible = slices.DeleteFunc(possible, func(p pair) bool { return load[0][p.ours] > 0 && load[1][p.theirs] > 0 })
		if len(possible) == 0 {
			return pairs
		}
		add(slices.MinFunc(possible, func(a, b pair) int {
			return load[0][a.ours] + load[1][a.theirs] - load[0][b.ours] - load[1][b.theirs]
		}))
	}
}

// setbacks spaces out the tries of pairs that keep failing. The first failure
// costs no wait, since a burst of loss can end a sound queue pair.
type setbacks struct {
	mu     sync.Mutex
	byPair map[pair]setback
}

type setback struct {
	at   time.Time
	wait time.Duration
}

func (s *setbacks) note(p pair, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := setback{at: now}
	if last, ok := s.byPair[p]; ok && now.Sub(last.at) < 4*maxBackoff {
		next.wait = min(maxBackoff, max(firstBackoff, 2*last.wait))
	}
	if s.byPair == nil {
		s.byPair = map[pair]setback{}
	}
	s.byPair[p] = next
}

func (s *setbacks) allows(p pair, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return now.Sub(s.byPair[p].at) >= s.byPair[p].wait
}
