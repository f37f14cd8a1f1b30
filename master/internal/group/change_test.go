package group

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

func lagging(role *wire.Role) { role.LastIndex = min(role.LastIndex, 1) }

func TestAJoinerVotesOnlyOnceItHasCaughtUp(t *testing.T) {
	simulate(t, 3, func(t *testing.T, all masters) {
		leader, _ := all[:2].form()
		joiner := all[2]
		joiner.pretend(lagging)
		joiner.start(all.addresses()...)
		time.Sleep(settleTime)
		if listed := find(leader.node.Members(), joiner.node.Member()); listed == nil || listed.Voter {
			t.Fatalf("the joiner is listed as %v", listed)
		}
		if leader.ready() || joiner.ready() {
			t.Fatal("a group of three is ready with two voters")
		}
		joiner.pretend(nil)
		all.wantWhole()
	})
}

func TestARemovalMustLeaveAMajorityUpToDate(t *testing.T) {
	simulate(t, 3, func(t *testing.T, all masters) {
		leader, others := all.form()
		others[0].stop()
		if err := leader.group.Remove(t.Context(), others[1].address); !errors.Is(err, ErrRefused) {
			t.Fatalf("removing one of the two that run gave %v", err)
		}
		for range 2 { // The client may repeat the call.
			must(t, leader.group.Remove(t.Context(), others[0].address))
		}
		all.without(others[0]).wantWhole()
	})
}

func TestARemovedMemberComesBackOnlyWithAnEmptyFolder(t *testing.T) {
	simulate(t, 3, func(t *testing.T, all masters) {
		removed, others := all.form()
		must(t, removed.group.Remove(t.Context(), removed.address))
		others.wantWhole()
		if removed.ready() {
			t.Fatal("the removed member is ready")
		}
		removed.start(all.addresses()...)
		removed.wantRefused("a member that was removed")
		removed.dir = t.TempDir()
		removed.start(all.addresses()...)
		all.wantWhole()
	})
}

func TestAGroupShrinksToAnyOneMemberButNotToNone(t *testing.T) {
	for last := range 2 {
		simulate(t, 2, func(t *testing.T, all masters) {
			leader, _ := all.form()
			must(t, leader.group.Remove(t.Context(), all[1-last].address))
			leader = masters{all[last]}.wantWhole()
			if err := leader.group.Remove(t.Context(), leader.address); !errors.Is(err, ErrRefused) {
				t.Fatalf("removing the last member gave %v", err)
			}
		})
	}
}

// slowNode takes its time over a removal.
type slowNode struct{ Node }

func (n slowNode) RemoveMember(ctx context.Context, id string) error {
	time.Sleep(time.Second)
	return n.Node.RemoveMember(ctx, id)
}

func TestChangesTakeTurnsAndThoseThatWaitCanGiveUp(t *testing.T) {
	simulate(t, 2, func(t *testing.T, all masters) {
		leader, others := all.form()
		g := &Group{Node: slowNode{leader.node}, Role: leader.role, Logger: leader.group.Logger}
		first := make(chan error, 1)
		go func() { first <- g.Remove(t.Context(), others[0].address) }()
		time.Sleep(time.Second / 4)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second/4)
		defer cancel()
		if err := g.Remove(ctx, leader.address); !errors.Is(err, context.DeadlineExceeded) || len(first) > 0 {
			t.Errorf("a change that waits gave %v, or outwaited its context", err)
		}
		// Either removal alone leaves a majority.
		if err := g.Remove(t.Context(), leader.address); !errors.Is(err, ErrRefused) {
			t.Errorf("the second removal gave %v", err)
		}
		must(t, <-first)
	})
}
