package service

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/node"
	"github.com/mooncake/mooncake/master/internal/replicated"
	"github.com/mooncake/mooncake/master/internal/state"
)

// logBadEntry logs an entry with an operation that no member knows, and returns its index. The
// members that are given have been told to expect it.
func (c *cluster) logBadEntry(told ...*member) uint64 {
	leader := c.members[0]
	leader.turn <- struct{}{}
	defer func() { <-leader.turn }()
	for _, m := range told {
		m.config.ResetAtEntry = c.index + 1
	}
	role := leader.Role()
	c.want(leader.Append(wire.AppendUints(replicated.NewEntry(nil, role.Format, role.Term, role.Applied), 99)), false)
	return c.index
}

func TestAnEntryThatCannotApplyNamesTheWayOut(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		cure := fmt.Sprint("--reset_at_entry=", c.logBadEntry(), ",")
		for _, m := range c.members {
			c.want(strings.Contains(fmt.Sprint(m.failure), cure), true)
			c.want(strings.Contains(fmt.Sprint(m.failure), "needs that flag too"), true)
		}
	})
}

func TestAResetEmptiesEveryMember(t *testing.T) {
	inVirtualTime(t, []uint64{1, 1, 1}, func(c *cluster) {
		cl, all := c.join(), c.members
		c.want(cl.put(all[0], "k"), ok)
		c.members = all[:2] // The third stands for one that could apply the entry.
		c.logBadEntry(c.members...)
		c.mu.Lock()
		c.members = all
		c.mu.Unlock()
		for _, m := range []*member{all[0], all[2]} {
			c.elect(m)
			time.Sleep(time.Second)
			c.want(cl.get(m, "k"), wire.Refusal_REFUSAL_NO_SESSION)
		}
		c.elect(all[0])
		time.Sleep(time.Second)
		next := c.join()
		c.want(next.Cluster != cl.Cluster, true)
		c.want(next.get(all[0], "k"), notFound)
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, m := range all {
			c.must(m.failure)
			c.want(len(m.snapshots), 1) // So a restart needs the flag no more.
		}
	})
}

func TestAMasterRestartsPastABadEntryOnlyWithItsNumber(t *testing.T) {
	testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
		c, dir, log := &cluster{t: t}, t.TempDir(), slog.New(slog.DiscardHandler)
		// run starts a lone master on the folder, and reports whether it still serves after use.
		run := func(resetAt uint64, use func(*Server)) (serves bool) {
			fail := func(error) {}
			s, err := Start(Config{State: state.Config{ClientTTL: time.Minute}, SnapshotAfter: 1 << 20, ResetAtEntry: resetAt, Fail: fail,
				Logger: log, Now: func() sys.Time { return sys.Time(time.Now().UnixNano()) }},
				node.Config{Dir: dir, Network: network.Host("127.0.0.1"), Fail: fail, Logger: log}, nil)
			c.must(err)
			defer func() { c.must(s.Close()) }()
			time.Sleep(2 * time.Second)
			use(s)
			return s.Role().Serving
		}
		var bad uint64
		c.want(run(0, func(s *Server) {
			role := s.Role()
			s.log.Append(wire.AppendUints(replicated.NewEntry(nil, role.Format, role.Term, role.Applied), 99))
			bad = s.Role().LastIndex
		}), false)
		for _, start := range []struct {
			resetAt uint64
			serves  bool
		}{{0, false}, {bad + 1, false}, {bad, true}, {0, true}} {
			c.want(run(start.resetAt, func(*Server) {}), start.serves)
		}
	})
}
