package state

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/wire"
)

// The race detector does half of this test's work. The values take each of a lookup's ways: one replica, two, a
// value group, only a disk, and none. A client is silent, and another has not been heard from yet.
func TestLookupsSideBySideGiveTheSameAnswersAndLeaveTheLatestTime(t *testing.T) {
	const threads, rounds = 4, 200
	r := newRig(t)
	m := r.open("")
	r.open("")
	r.mount(m, "a", "a", 64)
	r.must(r.attach(m, 1))
	put := func(key string, replicas uint32) {
		outcome, err := r.change(m, &wire.Change{Reserve: &wire.Reserve{Keys: keys(key), Sizes: []uint64{64}, Replicas: replicas}})
		r.must(err)
		commit := commitOf(key, grantsOf(outcome)[0])
		commit.Groups = keys(key)
		_, err = r.change(m, &wire.Change{Commit: commit})
		r.must(err)
	}
	r.poll(m, nil)
	put("on disk", 1)
	r.pass(3*time.Second, []*actor{m})
	_, written := r.poll(m, nil)
	_, err := r.change(m, &wire.Change{Spilled: written})
	r.must(err)
	put("one", 1)
	r.mount(m, "b", "b", 64)
	r.mount(r.open(""), "c", "c", 64)
	put("two", 2)

	lookup, want := &wire.Lookup{Keys: keys("one", "two", "on disk", "absent")}, &wire.Found{}
	r.lead().Lookup("", lookup, want, r.now)
	if onDisk, _, _ := r.lookUp(m, "on disk", wire.Lookup_PURPOSE_DESCRIBE); len(onDisk.Replicas) > 0 || !onDisk.Spilled() {
		t.Fatalf("the value is not only on disk: %v", onDisk)
	}
	var looking sync.WaitGroup
	for thread := range threads {
		looking.Go(func() {
			for round := range rounds {
				got := &wire.Found{}
				r.lead().Lookup("", lookup, got, r.now.Add(time.Duration(threads*rounds-round*threads-thread)))
				if !slices.Equal(got.Statuses, want.Statuses) || !slices.Equal(got.Objects, want.Objects) {
					t.Errorf("got %v, want %v", got, want)
				}
				r.leader.Rank()
			}
		})
	}
	looking.Wait()
	for id := range r.leader.objects.All() {
		if latest := r.now.Add(threads * rounds); r.leader.objects.Extra(id).ReadAt != latest || *r.leader.ValueGroupReadAt(id) != latest {
			t.Errorf("%q was not last read at the latest time", r.leader.objects.Key(id))
		}
	}
}

// counted is a policy that only counts the keys that are used.
type counted struct {
	eviction.Policy
	used int
}

func (c *counted) Use(keys []eviction.Key, _ eviction.Access) { c.used += len(keys) }

func TestThePolicyMissesLookupsOnlyWhileItIsBusyAndFarBehind(t *testing.T) {
	const calls = 3 * maxWaitingUses / wire.MaxKeys
	r := newRig(t)
	order, lookup := r.leader.ranking, &wire.Lookup{Keys: wire.NewKeys(wire.MaxKeys, func(i int) string { return fmt.Sprint(i) })}
	for busy, want := range map[bool]int{false: calls * wire.MaxKeys, true: maxWaitingUses} {
		policy := &counted{}
		if order.behind = policy; busy {
			order.telling.Lock()
		}
		for range calls {
			r.lead().Lookup("", lookup, &wire.Found{}, r.now)
		}
		if busy {
			order.telling.Unlock()
		}
		if r.leader.Rank(); policy.used != want {
			t.Errorf("busy: %v; the policy heard of %d keys, want %d", busy, policy.used, want)
		}
	}
}
