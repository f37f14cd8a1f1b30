//go:build simulation

package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil/workload"
)

const (
	readWindow = 500 * ms
	// aftermath is how long after its end a fault may still have effects.
	aftermath = 12 * time.Second
	// longestPause is how long one failing part may hold up a client that it does not strike.
	longestPause = 5 * time.Second
	// timeToGoRound is the least client TTL in which a holder finds another way to the leader.
	timeToGoRound = 3 * time.Second
	// longestCall is how long any call may take, not counting the time in which its own process stood still.
	longestCall = time.Minute
)

// recover checks that the cluster comes back by itself once the faults have ended, and that nothing is left over.
func (r *run) recover(c *cluster) {
	o := c.observer
	c.awaitWhole()
	r.journal.resting.Store(true)
	c.await("all calls have returned", func() bool { return r.journal.busy.Load() == 0 })
	c.await("each holder has one segment, and no other is mounted", func() (done bool) {
		o.locked(func() {
			owners := map[*process]bool{}
			for _, seg := range o.mounted {
				owners[o.memories[seg.Region].owner] = true
			}
			done = len(o.mounted) == len(c.holders) && !slices.ContainsFunc(c.holders, func(h *node) bool { return !owners[h.current] })
		})
		return done
	})

	var unread []string
	for _, call := range r.journal.history() {
		if call.Op == workload.Pin && call.Outcome == workload.Succeeded && !slices.Contains(unread, call.Key) {
			unread = append(unread, call.Key)
		}
	}
	last := (&workload.Load{Client: c.open(), Largest: r.largest, Now: c.now, Journal: func(calls ...workload.Record) {
		for _, call := range calls {
			r.journal.add(call)
		}
	}}).NewThread(0)
	c.await("each pinned value is present or absent", func() bool {
		unread = last.ReadPins(unread...)
		return len(unread) == 0
	})

	var goal position
	c.await("no space is reserved", func() (done bool) {
		o.locked(func() { done, goal = o.reserved == 0, o.newest })
		return done
	})
	c.await("every master has caught up", func() (done bool) {
		o.locked(func() {
			done = !slices.ContainsFunc(c.masters, func(m *node) bool {
				return o.members[m].cluster != goal.cluster || o.members[m].applied < goal.applied
			})
		})
		return done
	})
}

// checkPins finds lost puts, which the model cannot tell from evictions. A pinned key is used by one thread, and
// never removed. After a put has succeeded, the key may be absent only if a holder of each replica was lost since
// that put began. A holder that was dead already is no excuse.
func (r *run) checkPins(c *cluster, history []workload.Record) (problems []string) {
	excused := func(replicas [][]string, from, to sys.Time) bool {
		losses := slices.DeleteFunc(slices.Clone(c.observer.losses), func(l *loss) bool { return l.to < from || l.from > to })
		survives := func(holders []string) bool {
			return !slices.ContainsFunc(losses, func(l *loss) bool { return slices.Contains(holders, l.holder) })
		}
		return slices.ContainsFunc(losses, func(l *loss) bool { return l.cause != lingering }) && !slices.ContainsFunc(replicas, survives)
	}
	for key, calls := range workload.ByKey(history) {
		if !strings.HasPrefix(key, "pin-") {
			continue
		}
		var put *workload.Record
		var replicas [][]string // as far as a stat has told
		for _, call := range calls {
			switch {
			case call.Op == workload.Pin:
				if put, replicas = nil, nil; call.Outcome == workload.Succeeded {
					put = &call
				}
			case len(call.Holders) > 0:
				replicas = call.Holders
			case put != nil && call.Outcome == workload.Absent:
				if !excused(replicas, put.Call, call.Return) {
					problems = append(problems, fmt.Sprintf("lost put: %v\nthen, with no loss of its holders %v: %v", put, replicas, call))
				}
				put = nil
			}
		}
	}
	return problems
}

// checkOrder checks that the calls on each key fit some order. A value whose only copy is on the disk of an absent
// holder reads as a plain miss, and comes back with that holder. So with a disk, only a removal shows that a key is empty.
func (r *run) checkOrder(history []workload.Record) []string {
	if r.withTier || r.withKept {
		history = workload.WithoutMisses(history)
	}
	return workload.CheckLinearizable(history)
}

// checkWindows finds the gets that had right bytes only because they were quick. A reader trusts whatever it copies
// within its read window, so the space that it was told of must not be freed before that has closed.
func (r *run) checkWindows(c *cluster, history []workload.Record) (problems []string) {
	for _, call := range history {
		space, reused := c.observer.reused[call.Value]
		if reused && call.Op == workload.Get && call.Outcome == workload.Succeeded && call.Return < space.left &&
			space.freed < call.Call.Add(min(readWindow, r.leaseTTL)) {
			problems = append(problems, fmt.Sprintf("wrong bytes, had it been slower: %v; its space was freed at %v", call, space.freed.Sub(0)))
		}
	}
	return problems
}

// during lists the faults that may have had effects between two times.
func (r *run) during(from, to sys.Time) []*fault {
	return slices.DeleteFunc(slices.Clone(r.struck), func(f *fault) bool { return f.from > to || f.to.Add(aftermath) < from })
}

// bearable reports whether the store must go on through some faults: there is at most one, and it leaves a master.
func (r *run) bearable(faults []*fault) bool {
	return len(faults) == 0 || len(faults) == 1 && faults[0].reach != everyone && (r.masterCount > 1 || !faults[0].node.isMaster())
}

func (n *node) isMaster() bool { return slices.Contains(n.cluster.masters, n) }

// checkProgress finds the times in which one failing part held up a client that it did not strike.
func (r *run) checkProgress(served []sys.Time) (problems []string) {
	for i := 1; i < len(served); i++ {
		for from := served[i-1]; from.Add(longestPause) < served[i]; from = from.Add(probeEvery) {
			if faults := r.during(from, from.Add(longestPause)); r.bearable(faults) {
				problems = append(problems, fmt.Sprintf("held up: nothing was put and read from %v to %v, with only %v", served[i-1].Sub(0), served[i].Sub(0), faults))
				break
			}
		}
	}
	return problems
}

// checkExpiries finds the holders that were dropped though they could reach a master.
func (r *run) checkExpiries(c *cluster) (problems []string) {
	for _, l := range c.observer.losses {
		faults := r.during(l.from, l.to)
		if l.cause == expired && r.bearable(faults) && !slices.ContainsFunc(faults, func(f *fault) bool {
			noWayRound := r.masterCount == 1 || r.clientTTL < timeToGoRound
			return f.node.address() == l.holder && (f.reach == oneNode || noWayRound || f.name == "second segment")
		}) {
			problems = append(problems, fmt.Sprintf("the sound holder %s was dropped at %v, with only %v", l.holder, l.from.Sub(0), faults))
		}
	}
	return problems
}

// checkDurations finds the calls that waited too long.
func (r *run) checkDurations(history []workload.Record) (problems []string) {
	for _, call := range history {
		took := call.Return.Sub(call.Call)
		if took <= longestCall {
			continue
		}
		for _, f := range r.struck {
			if f.node.name == call.Caller && (f.name == "frozen" || f.pauses()) {
				took -= max(0, min(f.to, call.Return).Sub(max(f.from, call.Call)))
			}
		}
		if took > longestCall {
			problems = append(problems, fmt.Sprintf("a call of %s took over %v: %v", call.Caller, longestCall, call))
		}
	}
	return problems
}

func (f *fault) String() string { return f.node.name + " " + f.name }
