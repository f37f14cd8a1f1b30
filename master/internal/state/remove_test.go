package state

import (
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestAPlanRemovesTheMatchesThatItIsGivenAndRunsNoPattern(t *testing.T) {
	r := newRig(t)
	m := r.open("")
	r.mount(m, "s", "", 64)
	r.fill(m, 10)
	candidates := r.lead().Candidates("", nil, 3)
	if candidates.Keys.Len() != 3 || candidates.Cursor == nil {
		t.Fatalf("three bytes of keys are %v", candidates)
	}
	p := r.plan()
	purge := func(lane uint32, matches *wire.Keys) *wire.Outcome {
		change := &wire.Change{Lane: lane, Sequence: 1, Purge: &wire.Purge{Pattern: "( does not compile"}}
		outcome, err := p.Change(m.Session, change, &wire.Listing{Keys: matches, Cursor: candidates.Cursor})
		r.must(err)
		return outcome
	}
	if first := purge(1, keys("0", "1", "gone")); first.Purged != 2 || first.Cursor.Next != candidates.Cursor.Next {
		t.Errorf("the step gave %v", first)
	}
	// The entry already alters one of these keys, so the step is to be made again.
	if second := purge(2, keys("1", "2")); second.Purged != 1 || second.Cursor.Next != 1 {
		t.Errorf("the step beside it gave %v", second)
	}
	r.apply(p, p.Entry())
	if left := r.leader.Stats().Keys; left != 7 {
		t.Errorf("%d keys are left", left)
	}
}
