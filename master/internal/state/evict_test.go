package state

import (
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

// A value that an entry changes cannot be evicted in the same entry. That must not pass for a full pool.
func TestAPutWaitsForVictimsThatItsEntryChanges(t *testing.T) {
	for name, alter := range map[string]func(*script) *wire.Change{
		"spilled": func(s *script) *wire.Change { return &wire.Change{Spilled: s.written["s"]} },
		"removed": func(s *script) *wire.Change {
			s.run([]string{"get", "a"})
			return &wire.Change{Remove: &wire.Remove{Keys: keys("a"), Force: true}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			for _, command := range []string{"mount s 64", "attach s", "wait 1s", "poll s", "put a 64", "poll s"} {
				s.run(strings.Fields(command))
			}
			changes := []*wire.Change{alter(s), {Reserve: &wire.Reserve{Keys: keys("b"), Sizes: []uint64{64}}}}
			var outcome *wire.Outcome
			entries, err := s.together(len(changes), func(p *Plan, i int) (err error) {
				by := s.member([]string{"s", "client"}[i])
				by.sequence++
				changes[i].Sequence = by.sequence
				outcome, err = p.Change(by.Session, changes[i], nil)
				return err
			})
			s.must(err)
			if status := wire.Status(outcome.Reserved[0]); entries != 1 || status != wire.Status_STATUS_WAIT {
				t.Fatalf("the put got %v, in %d entries", status, entries)
			}
			s.run([]string{"wait", "1s"})
			if got := s.run([]string{"put", "b", "64"}); got != "s[0,64)" {
				t.Fatalf("the next try got %s", got)
			}
		})
	}
}
