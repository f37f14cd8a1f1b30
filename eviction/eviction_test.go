package eviction

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/mooncake/mooncake/internal/testutil"
)

func policyNamed(name string) Policy {
	policy, err := New(name)
	if err != nil {
		panic(err)
	}
	return policy
}

func keyOf(id ID) Key { return Key{id, mix(uint64(id))} }

// Both policies give out exactly the objects that are in line, and LRU gives them in order.
func TestPoliciesMatchAList(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{LRU, Learned}).Draw(t, "policy")
		policy, known := policyNamed(name), map[ID]bool{}
		var line []ID
		without := func(id ID) []ID { return slices.DeleteFunc(line, func(other ID) bool { return other == id }) }
		take := func() {
			got, ok := policy.Take()
			if ok != (len(line) > 0) || ok && (!slices.Contains(line, got) || name == LRU && got != line[0]) {
				t.Fatalf("took %d, %v from the line %v", got, ok, line)
			}
			line = without(got)
		}
		for range 400 {
			id := rapid.SampledFrom([]ID{1, 2, 3, 4, 5, 6, 7, 9000}).Draw(t, "id")
			switch action := rapid.IntRange(0, 5).Draw(t, "action"); {
			case !known[id]:
				policy.Add([]Key{keyOf(id)})
				known[id], line = true, append(line, id)
			case action == 0:
				policy.Use([]Key{keyOf(id), {Hash: mix(uint64(id + 1))}}, Access(id%2))
				line = append(without(id), id)
			case action <= 2:
				if action == 2 {
					policy.Follow(id)
				}
				policy.Remove(keyOf(id))
				known[id], line = false, without(id)
			case action == 3:
				if policy.Return(id); !slices.Contains(line, id) {
					line = slices.Insert(line, 0, id)
				}
			default:
				take()
			}
		}
		for range len(line) + 1 {
			take()
		}
	})
}

func span(from, n int) []uint64 {
	keys := make([]uint64, n)
	for i := range keys {
		keys[i] = uint64(from + i)
	}
	return keys
}

func TestAChainGoesFromItsTail(t *testing.T) {
	pool, chain := NewPool(policyNamed(Learned), 1000), span(0, 100)
	pool.Put(chain, oneSize)
	for next, left := 100, 100; left > 0; next += 10 {
		pool.Put(span(next, 10), oneSize)
		for left > 0 && pool.ids[chain[left-1]] == 0 {
			left--
		}
		// The last block is a class of its own, and may go at any time.
		if i := slices.IndexFunc(chain[:left], func(key uint64) bool { return pool.ids[key] == 0 }); i >= 0 && left < 100 {
			t.Fatalf("block %d went before block %d", i, left-1)
		}
	}
}

func TestTheCallsOfOneRequestAreOneUse(t *testing.T) {
	p := newLearned()
	pool, key := NewPool(p, 1000), span(0, 1)
	later := func(from int) {
		for i := range 100 {
			pool.Put(span(from+i, 1), oneSize)
		}
	}
	pool.Look(key, Check)
	later(100)
	pool.Look(key, Check)
	pool.Put(key, oneSize)
	later(200)
	pool.Look(key, Check)
	later(300)
	for range 8 {
		pool.Look(key, Read)
	}
	if seen := p.queues.at(pool.ids[0]).class.history().seen(); seen != 1 {
		t.Errorf("the key counts as seen again %d times, want 1", seen)
	}
}

// A scan teaches that new keys are worthless. They must still outlast their put.
func TestANewValueStaysAWhile(t *testing.T) {
	const n = 2000
	pool := NewPool(policyNamed(Learned), n)
	replay(pool, phases(0, loopOf(1), scan)(nil, n), 20*n, 1, oneSize)
	for key := range uint64(n) {
		pool.Put([]uint64{1<<40 + key}, oneSize)
		if earlier := key - n/epochsPerPool; earlier < key && pool.ids[1<<40+earlier] == 0 {
			t.Fatalf("key %d is gone after %d further puts", earlier, key-earlier)
		}
	}
}

// Someone who only fills the pool has shown no pattern, and expects to find what was put last.
func TestWithoutHitsTheNewestStay(t *testing.T) {
	const n, batch = 1024, 32
	pool := NewPool(policyNamed(Learned), n)
	replay(pool, scan(nil, n), 10*n, batch, oneSize)
	if i := slices.Index(pool.Look(span(9*n+2*batch, n-2*batch), Check), false); i >= 0 {
		t.Fatalf("key %d of the last %d is gone", i, n-2*batch)
	}
}

// group is a leader's policy, and a follower's that sees only what the log has.
type group struct {
	Policy
	follower Policy
}

func (g *group) Add(keys []Key) {
	g.Policy.Add(keys)
	g.follower.Add(keys)
}

func (g *group) Remove(key Key) {
	g.Policy.Remove(key)
	g.follower.Follow(key.ID)
	g.follower.Remove(key)
}

func TestAFollowerKeepsWhatTheLeaderKept(t *testing.T) {
	const n = 1000
	g := &group{policyNamed(Learned), policyNamed(Learned)}
	pool, hot := NewPool(g, n), span(0, n/4)
	replay(pool, phases(0, loopOf(0.25), scan)(nil, n), 20*n, 1, oneSize)
	pool.policy = g.follower
	for key := range n / 4 {
		pool.Put(span(1<<40+key, 1), oneSize)
	}
	// In the order of puts, all the hot keys would have gone.
	if kept := len(slices.DeleteFunc(pool.Look(hot, Check), func(present bool) bool { return !present })); kept < len(hot)/2 {
		t.Errorf("%d of %d hot keys are left", kept, len(hot))
	}
}

// resident counts the process's bytes, since a policy's are not on Go's heap.
func resident(b *testing.B) float64 {
	var size, pages int
	text, _ := os.ReadFile("/proc/self/statm")
	if _, err := fmt.Sscan(string(text), &size, &pages); err != nil {
		b.Fatal(err)
	}
	return float64(pages * os.Getpagesize())
}

// BenchmarkPolicy reports the cost of a key in a full pool of two million, in calls of 128.
func BenchmarkPolicy(b *testing.B) {
	const n, batch = 2 << 20, 128
	for _, name := range []string{LRU, Learned} {
		before, policy, keys, r := resident(b), policyNamed(name), make([]Key, batch), rand.New(rand.NewPCG(1, 1))
		for id := range ID(n) {
			policy.Add([]Key{keyOf(id + 1)})
		}
		perKey := (resident(b) - before) / n
		run := func(kind string, next func() Key, call func()) {
			b.Run(name+"/"+kind, func(b *testing.B) {
				for i := 0; i < b.N; i += batch {
					for j := range keys {
						keys[j] = next()
					}
					call()
				}
				b.ReportMetric(perKey, "B/key")
			})
		}
		run("hit", func() Key { return keyOf(1 + r.Uint32N(n)) }, func() { policy.Use(keys, Read) })
		run("miss", func() Key { return Key{Hash: r.Uint64()} }, func() { policy.Use(keys, Check) })
		run("evict", func() Key {
			id, _ := policy.Take()
			policy.Remove(Key{id, r.Uint64()})
			return Key{id, r.Uint64()}
		}, func() { policy.Add(keys) })
	}
}
