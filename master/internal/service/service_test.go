package service

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

const (
	ok        = wire.Status_STATUS_OK
	notFound  = wire.Status_STATUS_NOT_FOUND
	notLeader = wire.Refusal_REFUSAL_NOT_LEADER
)

var two = []uint64{1, 1}

func TestADeposedLeaderStopsAnsweringBeforeTheNextStarts(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		old, next, cl := c.members[0], c.members[1], c.join()
		time.Sleep(state.TickInterval - time.Millisecond) // so that the next learns of its election at once
		c.want(cl.put(old, "k"), ok)
		c.want(cl.get(next, "k"), notLeader)
		c.elect(next)
		c.want(cl.get(old, "k"), ok) // It does not know, and its leader lease lasts.
		for !next.Role().Serving {
			time.Sleep(time.Millisecond)
		}
		c.want(cl.get(old, "k"), notLeader)
		c.want(cl.get(next, "k"), ok)
	})
}

func TestALookupWaitsForTheEntryThatAltersItsKey(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		m, cl, commit := c.members[0], c.join(), make(chan bool)
		c.want(cl.put(m, "k"), ok)
		c.setInFlight(func() bool { <-commit; return true })
		go cl.remove(m, "k")
		synctest.Wait()
		got := make(chan any, 1)
		go func() { got <- cl.get(m, "k") }()
		synctest.Wait()
		c.want(len(got), 0)
		c.want(cl.get(m, "another"), notFound)
		close(commit)
		c.want(<-got, notFound)
	})
}

func TestRequestsThatArriveDuringAnEntryShareTheNext(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		m, commit := c.members[0], make(chan bool)
		before := m.Role().Applied
		c.setInFlight(func() bool { <-commit; return true })
		var calls sync.WaitGroup
		for range 10 {
			calls.Go(func() { _, _ = m.RemoveAll("", false) })
			synctest.Wait()
		}
		close(commit)
		calls.Wait()
		c.want(m.Role().Applied-before, uint64(2))
	})
}

func TestALeaderWhoseEntryIsInDoubtTakesOverAnew(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		m, cl := c.members[0], c.join()
		c.want(cl.put(m, "k"), ok)
		c.setInFlight(func() bool { return false })
		c.want(cl.remove(m, "k").Refusal, notLeader)
		c.want(cl.get(m, "k"), notLeader)
		c.setInFlight(nil)
		time.Sleep(2*state.TickInterval + takeoverWait)
		// As any new leader, it assumes that the value has just been looked up.
		c.want(cl.put(m, "other"), wire.Status_STATUS_WAIT)
		c.want(cl.get(m, "k"), ok)
	})
}

func TestOnlyTimeUnderALeaderCountsAsSilence(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		cl := c.join()
		time.Sleep(9 * time.Second)
		c.elect(c.members[1])
		time.Sleep(9 * time.Second)
		c.want(cl.get(c.members[1], "k"), notFound)
		time.Sleep(2 * time.Second)
		c.want(cl.get(c.members[1], "k"), wire.Refusal_REFUSAL_NO_SESSION)
	})
}

// growLog makes the members take a snapshot, and returns the first member's.
func (c *cluster) growLog() io.ReadCloser {
	for range c.members[0].config.SnapshotAfter / entryOverhead {
		c.must(c.members[0].propose(nothing))
	}
	time.Sleep(time.Second)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.want(len(c.members[0].snapshots), 1)
	return io.NopCloser(bytes.NewReader(c.members[0].snapshots[0].Bytes()))
}

func TestAMemberGoesOnFromAnothersSnapshot(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		cl := c.join()
		c.want(cl.put(c.members[0], "k"), ok)
		c.must(fsm{c.members[1].Service}.Restore(c.growLog()))
		c.elect(c.members[1])
		time.Sleep(time.Second)
		c.want(cl.get(c.members[1], "k"), ok)
	})
}

// onRead calls a function before each read.
type onRead struct {
	io.ReadCloser
	call func()
}

func (r onRead) Read(p []byte) (int, error) {
	r.call()
	return r.ReadCloser.Read(p)
}

func TestAMemberFreesItsStateBeforeItReadsASnapshot(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		follower := fsm{c.members[1].Service}
		c.want(c.join().put(c.members[0], "k"), ok)
		snapshot := c.growLog()
		own, err := follower.Snapshot()
		c.must(err)
		old := weak.Make(follower.state.View)
		c.must(follower.Restore(onRead{snapshot, func() { c.want(old.Value() == nil, true) }}))
		c.want(own.Persist(sink{to: io.Discard}), errDropped)
		own.Release()
	})
}

func TestAClientIsNotSilentWhileItsCallWaitsForTheLog(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		m, cl := c.members[0], c.join()
		c.setInFlight(func() bool { time.Sleep(time.Second); return true })
		// Each of these needs an entry of its own, so the mount is the last of a long queue.
		calls := control{s: &Server{Service: m.Service}}
		for range 15 {
			go func() { _ = m.propose(func(p *state.Plan) error { return p.Found(1) }) }()
		}
		synctest.Wait()
		_, err := calls.Mount(c.t.Context(), &wire.MountRequest{Session: cl.Session, Segment: &wire.Segment{Region: 2, Size: 64, Address: "s"}})
		c.must(err)
		c.setInFlight(nil)
		time.Sleep(time.Second)
		c.want(cl.get(m, "k"), notFound)
	})
}

func TestTheFormatAdvancesOnlyOnceEveryMemberCanFollow(t *testing.T) {
	for _, step := range []struct {
		members []uint64
		want    uint64
	}{{[]uint64{2, 2, 1}, 1}, {[]uint64{1, 2, 2}, 1}, {[]uint64{3, 2, 3}, 2}, {[]uint64{3}, 3}} {
		inVirtualTime(t, step.members, func(c *cluster) {
			time.Sleep(time.Minute)
			c.want(c.join().put(c.members[0], "k"), ok)
			for _, m := range c.members {
				c.must(m.failure)
				c.want(m.Role().Format, step.want)
			}
		})
	}
}

// The old member stands for one that another leader admitted between the two terms.
func TestAFormatAgreedInOneTermIsNotLoggedInTheNext(t *testing.T) {
	inVirtualTime(t, []uint64{2, 2, 1}, func(c *cluster) {
		leader, old := c.members[0], c.members[2]
		c.mu.Lock()
		c.agreed = func() uint64 {
			c.elect(leader)
			time.Sleep(time.Second)
			return 2
		}
		c.mu.Unlock()
		time.Sleep(5 * formatInterval)
		c.want(leader.Role().Term, uint64(2))
		c.want(leader.Role().Format, uint64(1))
		c.must(old.failure)
	})
}

func TestAMasterThatIsTooOldRefusesTheLogAndTheSnapshot(t *testing.T) {
	inVirtualTime(t, []uint64{2}, func(c *cluster) {
		time.Sleep(2 * formatInterval)
		snapshot := c.growLog()
		for name, feed := range map[string]func(fsm){
			"the snapshot": func(old fsm) { _ = old.Restore(snapshot) },
			"a log entry": func(old fsm) {
				c.mu.Lock()
				c.members = append(c.members, &member{Service: old.Service})
				c.mu.Unlock()
				c.must(c.members[0].propose(nothing))
			},
		} {
			config, said := c.members[0].config, ""
			config.State.NewestFormat, config.Fail = 1, func(err error) { said = err.Error() }
			feed(fsm{newService(config)})
			if !strings.Contains(said, name+" has format version 2 and this build reads version 1; run the release that wrote it") {
				t.Errorf("given %s, it said %q", name, said)
			}
		}
	})
}
