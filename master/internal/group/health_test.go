package group

import (
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestNoneOfThreeIsReadyWhileOneIsNotUpToDate(t *testing.T) {
	simulate(t, 3, func(t *testing.T, all masters) {
		leader, others := all.form()
		leader.pretend(func(role *wire.Role) { role.Applied = maxUnapplied + 1 })
		for name, distort := range map[string]func(*wire.Role){
			"lacks committed entries": lagging,
			"has applied too little":  func(role *wire.Role) { role.Applied = 0 },
			"hears no leader":         func(role *wire.Role) { role.Following = false },
			"is in an earlier term":   func(role *wire.Role) { role.Term-- },
			"is another master":       func(role *wire.Role) { role.Member = "stranger" },
		} {
			others[0].pretend(distort)
			for _, m := range all {
				if m.ready() {
					t.Errorf("%s is ready though a member %s", m.address, name)
				}
			}
		}
		others[0].pretend(nil)
		all.wantWhole()
	})
}

func TestAFollowerThatIsAMomentBehindCountsAsUpToDate(t *testing.T) {
	simulate(t, 3, func(t *testing.T, all masters) {
		leader, others := all.form()
		others[0].pretend(lagging)
		time.AfterFunc(lookPause/2, func() { others[0].pretend(nil) })
		if !leader.ready() {
			t.Fatal("the leader is not ready")
		}
	})
}

func TestFiveAreReadyWithoutOneButNotWithoutTwo(t *testing.T) {
	simulate(t, 5, func(t *testing.T, all masters) {
		frozen, others := all.form()
		frozen.Isolate()
		leader := others.leader()
		if frozen.ready() || !leader.ready() {
			t.Fatalf("the frozen member is ready: %v; the new leader: %v", frozen.ready(), leader.ready())
		}
		others.without(leader)[0].stop()
		if leader.ready() || !leader.role().Serving {
			t.Fatal("with three of five, the leader should serve and not be ready")
		}
	})
}
