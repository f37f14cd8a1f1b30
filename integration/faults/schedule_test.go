package faults

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
)

// fault is one way to hurt the cluster. start returns what ends it.
type fault struct {
	name  string
	lasts span
	start func(*rand.Rand) (end func())
}

type span struct{ least, most time.Duration }

func (s span) draw(rng *rand.Rand) time.Duration {
	return s.least + time.Duration(rng.Int64N(int64(s.most-s.least)))
}

// track runs one fault at a time, and overlaps with the others. No two tracks
// signal the same process.
type track struct {
	faults []fault
	gap    span

	rng  *rand.Rand
	deck []fault // dealt without repeats, so that a short run has variety
	due  time.Time
	end  func() // of the fault in force, if any
}

// inflict returns when that many faults have begun and ended.
func (c *cluster) inflict(faults int) {
	tracks := slices.DeleteFunc(c.tracks(), func(tr *track) bool { return tr.faults == nil })
	for i, tr := range tracks {
		tr.rng = rand.New(rand.NewPCG(c.seed, uint64(i)))
		tr.due = time.Now().Add(tr.gap.draw(tr.rng))
	}
	for len(tracks) > 0 {
		tr := slices.MinFunc(tracks, func(a, b *track) int { return a.due.Compare(b.due) })
		time.Sleep(time.Until(tr.due))
		if tr.end != nil {
			tr.end()
			tr.end, tr.due = nil, time.Now().Add(tr.gap.draw(tr.rng))
		} else {
			c.startNext(tr)
			faults--
		}
		tracks = slices.DeleteFunc(tracks, func(tr *track) bool { return faults == 0 && tr.end == nil })
	}
}

func (c *cluster) startNext(tr *track) {
	if len(tr.deck) == 0 {
		tr.deck = slices.Clone(tr.faults)
		tr.rng.Shuffle(len(tr.deck), func(i, j int) { tr.deck[i], tr.deck[j] = tr.deck[j], tr.deck[i] })
	}
	f := tr.deck[0]
	lasts := f.lasts.draw(tr.rng)
	c.diary = append(c.diary, entry{sys.Now(), f.name, lasts})
	c.tally["faults: "+f.name]++
	// A source of its own keeps later faults the same, whoever leads at this one.
	tr.deck, tr.end = tr.deck[1:], f.start(rand.New(rand.NewPCG(tr.rng.Uint64(), 0)))
	tr.due = time.Now().Add(lasts)
}

// entry is a fault that was inflicted.
type entry struct {
	at    sys.Time
	name  string
	lasts time.Duration
}

// showDiary lists the faults of a round that has failed.
func (c *cluster) showDiary() {
	if c.t.Failed() {
		for _, e := range c.diary {
			c.t.Logf("%.6f %s, for %v", e.at.Sub(0).Seconds(), e.name, e.lasts.Round(time.Millisecond))
		}
	}
}
