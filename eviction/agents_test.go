package eviction

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/mooncake/mooncake/internal/testutil"
)

// agents is 32 conversations that grow by a block or two a turn. Each keeps its own pace for a while.
type agents struct {
	*rand.Rand
	talks [32]talk
	keys  uint64 // that have been made
}

type talk struct {
	chain     []uint64
	due, pace float64
}

// newAgents starts in the midst of things.
func newAgents(seed uint64) *agents {
	a := &agents{Rand: rand.New(rand.NewPCG(seed, 1)), keys: seed << 32}
	for range 2000 {
		a.next()
	}
	return a
}

func (a *agents) next() []uint64 {
	t := &a.talks[0]
	for i := range a.talks {
		if a.talks[i].due < t.due {
			t = &a.talks[i]
		}
	}
	added := 1 + a.IntN(2)
	if t.chain == nil || a.IntN(40) == 0 {
		t.chain, added = nil, 20+a.IntN(20)
	}
	if t.pace == 0 || a.IntN(20) == 0 {
		t.pace = math.Exp(2 * a.Float64())
	}
	t.due += t.pace * math.Exp(a.NormFloat64()/3)
	t.chain, a.keys = append(t.chain, span(int(a.keys), added)...), a.keys+uint64(added)
	return t.chain
}

// serve returns the share of blocks that were in a usable prefix.
func (a *agents) serve(pool *Pool, requests int) float64 {
	var hits, all int
	for range requests {
		chain := a.next()
		n := slices.Index(append(pool.Look(chain, Check), false), false)
		pool.Look(chain[:n], Read)
		pool.Put(chain, oneSize)
		hits, all = hits+n, all+len(chain)
	}
	return float64(hits) / float64(all)
}

// naming gives each put a conversation.
type naming struct {
	Learner
	conversation uint32
}

func (n *naming) Add(keys []Key) { n.AddTo(n.conversation, keys) }

// A policy that took no note of pauses would get about 4.3 times as many hits as LRU.
func TestAgentsThatComeBackSoonAreKept(t *testing.T) {
	lru := newAgents(1).serve(NewPool(policyNamed(LRU), 800), 3000)
	learned := newAgents(1).serve(NewPool(policyNamed(Learned), 800), 3000)
	if learned < 5*lru {
		t.Errorf("the hit ratio is %.3f, and LRU's %.3f", learned, lru)
	}
}

func TestALessonSparesTheTimeToLearn(t *testing.T) {
	teacher, pupil := newLearned(), newLearned()
	if teacher.Lesson() != nil {
		t.Fatal("it has a lesson before it has seen a key")
	}
	newAgents(1).serve(NewPool(teacher, 800), 3000)
	pupil.Teach(teacher.Lesson())
	taught, untaught := newAgents(2).serve(NewPool(pupil, 800), 400), newAgents(2).serve(NewPool(newLearned(), 800), 400)
	if taught < 1.05*untaught {
		t.Errorf("the hit ratio is %.3f, and %.3f without the lesson", taught, untaught)
	}
}

func TestADamagedLessonLosesNoObject(t *testing.T) {
	teacher := newLearned()
	newAgents(1).serve(NewPool(teacher, 800), 100)
	testutil.Property(t, func(t *rapid.T) {
		lesson := teacher.Lesson()
		copy(lesson[rapid.IntRange(0, 600).Draw(t, "at"):], rapid.SliceOfN(rapid.SampledFrom([]byte{0, 0x7f, 0x80, 0xff}), 1, 8).Draw(t, "damage"))
		pupil := newLearned()
		pupil.Teach(lesson[:rapid.IntRange(0, len(lesson)).Draw(t, "length")])
		pool := NewPool(pupil, 200)
		newAgents(1).serve(pool, 20)
		for range pool.ids {
			if _, ok := pupil.Take(); !ok {
				t.Fatal("an object is not offered")
			}
		}
	})
}

func TestAConversationKeepsTheHeadThatNobodyAsksFor(t *testing.T) {
	for _, conversation := range []uint32{0, 7} {
		policy := &naming{Learner: newLearned()}
		pool := NewPool(policy, 1000)
		turns := func(from, to int, conversation uint32) (headIsThere bool) {
			for turn := from; turn < to; turn++ {
				policy.conversation = conversation
				pool.Put(span(turn, 1), oneSize)
				policy.conversation = 0
				pool.Put(span(1<<20+50*turn, 50), oneSize)
			}
			return pool.ids[0] != 0
		}
		if during, after := turns(0, 25, conversation), turns(25, 200, 0); during != (conversation != 0) || after {
			t.Errorf("in conversation %d the head is there: %v; and long after its end: %v", conversation, during, after)
		}
	}
}

func TestATakeSparesOnlyAFew(t *testing.T) {
	policy := &naming{newLearned(), 7}
	pool := NewPool(policy, 1000)
	for i := range 100 {
		pool.Put(span(10*i, 10), oneSize)
	}
	if id, ok := policy.Take(); id != 0 || !ok {
		t.Fatalf("it took %d, %v from a pool whose conversation goes on", id, ok)
	}
}
