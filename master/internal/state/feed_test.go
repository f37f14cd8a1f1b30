package state

import (
	"fmt"
	"maps"
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

// mirror is a subscriber that keeps what it is told.
type mirror struct {
	*Subscriber
	of      *Leader
	media   map[string]Medium // by scoped key
	removed int
}

func (r *rig) subscribe() *mirror {
	m := &mirror{of: r.lead(), media: map[string]Medium{}}
	m.Subscriber = m.of.Subscribe(func(events Events) {
		for e := range events.All() {
			if key := string(appendScoped(nil, string(e.Tenant), e.Key)); e.Removed {
				delete(m.media, key)
				m.removed++
			} else if m.media[key] == e.Medium {
				r.t.Fatalf("%q is announced twice", key)
			} else {
				m.media[key] = e.Medium
			}
		}
	})
	return m
}

// check finishes the feed's steps, and compares the mirror with the state.
func (m *mirror) check() error {
	for m.next <= m.of.objects.End() && m.of.CatchUp(m.Subscriber) || m.of.stepReview() {
		continue
	}
	want := map[string]Medium{}
	for id := range m.of.objects.All() {
		if o, present := m.of.standing(id); len(o.Replicas) > 0 {
			want[string(m.of.objects.Key(id))] = Memory
		} else if present {
			want[string(m.of.objects.Key(id))] = Disk
		}
	}
	if !maps.Equal(m.media, want) {
		return fmt.Errorf("a subscriber has %d keys, want %d: %.200q", len(m.media), len(want), fmt.Sprint(m.media, want))
	}
	return nil
}

func TestChangesDuringACatchUpAreToldOnce(t *testing.T) {
	const n = 3 * catchUpStep
	r := newRig(t)
	c := r.open("")
	r.mount(c, "s", "", n)
	r.fill(c, n)
	first, late := r.subscribe(), r.subscribe()
	r.must(first.check())
	r.lead().CatchUp(late.Subscriber)
	_, err := r.change(c, &wire.Change{Remove: &wire.Remove{Keys: keys("0", fmt.Sprint(n-1))}})
	r.must(err)
	r.must(late.check())
	r.must(first.check())
	if first.removed != 2 || late.removed != 1 || len(late.media) != n-2 {
		t.Errorf("they heard of %d and %d removals, and the second has %d keys", first.removed, late.removed, len(late.media))
	}
	r.lead().Unsubscribe(first.Subscriber)
	if r.lead().Unsubscribe(late.Subscriber); r.lead().feed != nil {
		t.Error("the feed goes on without subscribers")
	}
}
