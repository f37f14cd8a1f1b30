package state

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// fullPool has room for 64 values, and put stores one.
func fullPool(t *testing.T) (r *rig, m *actor, put func(key string, conversation uint32)) {
	r = newRig(t)
	m = r.open("")
	r.mount(m, "s", "host", 64)
	r.pass(2*soon, []*actor{m})
	return r, m, func(key string, conversation uint32) {
		outcome, err := r.change(m, &wire.Change{Reserve: &wire.Reserve{Keys: keys(key), Sizes: []uint64{1}}})
		r.must(err)
		commit := commitOf(key, grantsOf(outcome)[0])
		commit.Conversation = conversation
		_, err = r.change(m, &wire.Change{Commit: commit})
		r.must(err)
	}
}

func TestWhatThePolicyHasLearnedOutlivesItsLeader(t *testing.T) {
	r, m, put := fullPool(t)
	for i := range 100 {
		put(fmt.Sprint(i), 0)
	}
	if r.pass(lessonPause, []*actor{m}); r.follower.Lesson() != nil {
		t.Fatal("a lesson was logged in a format that the last release applies")
	}
	r.must(r.propose(func(p *Plan) error { return p.AdvanceFormat(replicated.LessonFormat) }))
	r.pass(TickInterval, []*actor{m})
	applied, learned := r.leader.Counters().Applied, r.leader.ranking.learner().Lesson()
	if r.pass(2*lessonPause, []*actor{m}); r.leader.Counters().Applied != applied {
		t.Error("an idle pool logs entries")
	}
	restored, err := Restore(r.config, finishSnapshot(r.follower.Snapshot(), &bytes.Buffer{}))
	r.must(err)
	for name, s := range map[string]*State{"a follower": r.follower, "a restored member": restored} {
		if s.TakeOver(9, r.now); learned == nil || !bytes.Equal(s.ranking.learner().Lesson(), learned) {
			t.Errorf("%s does not know the %d bytes that the leader had learned", name, len(learned))
		}
	}
}

func TestAConversationThatGoesOnKeepsItsHead(t *testing.T) {
	for _, conversation := range []uint32{0, 7} {
		r, m, put := fullPool(t)
		for i := range 90 {
			put(fmt.Sprint(i), conversation*uint32(wire.Flag(i%10 == 0)))
		}
		if _, status, err := r.lookUp(m, "0", wire.Lookup_PURPOSE_PEEK); err != nil || (status == wire.Status_STATUS_OK) != (conversation != 0) {
			t.Errorf("in conversation %d the first value gives %v, %v", conversation, status, err)
		}
	}
}
