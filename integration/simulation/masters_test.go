//go:build simulation

package simulation

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/master"
)

const diskWarning = "the disk of the data folder hangs or is very slow"

func groupOf(masters int) layout {
	return layout{masterCount: masters, holderCount: 1, segmentSize: 8 << 20}
}

// user is a client that has put one value, which must outlive each of these faults.
type user struct {
	*client.Client
	t    *testing.T
	puts int
}

func (c *cluster) newUser(tune ...func(*client.Config)) *user {
	u := &user{Client: c.open(tune...), t: c.t}
	must(c.t, u.Put(c.t.Context(), "first", []byte("value")))
	return u
}

func (u *user) putAndGet() error {
	u.puts++
	key := fmt.Sprintf("%p-%d", u, u.puts)
	if err := u.Put(u.t.Context(), key, []byte("value")); err != nil {
		return err
	}
	_, err := u.Get(u.t.Context(), key)
	return err
}

// work makes calls for a time. None may fail, and no put and get together may take longer than pause.
func (u *user) work(period, pause time.Duration) {
	u.t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(100 * ms) {
		start := time.Now()
		if err := u.putAndGet(); err != nil || time.Since(start) > pause {
			u.t.Fatalf("a put and a get gave %v after %v", err, time.Since(start))
		}
	}
	_, err := u.Get(u.t.Context(), "first")
	must(u.t, err)
}

func (c *cluster) wantLeader(want *node) {
	c.t.Helper()
	if c.leader() != want {
		c.t.Fatalf("%s no longer leads", want.name)
	}
}

func (c *cluster) wantStalled(n *node) {
	c.t.Helper()
	if status, body := n.get("/ready"); status != 503 || !strings.Contains(body, diskWarning) || !c.logged(n, diskWarning) {
		c.t.Fatalf("%s does not say that its disk has stalled; /ready gives %d %s", n.name, status, body)
	}
}

// healOnce lets a test heal a fault itself, and heals it at the end if the test has failed before that.
func (c *cluster) healOnce(heal func()) func() {
	healed := false
	once := func() {
		if !healed {
			healed = true
			heal()
		}
	}
	c.t.Cleanup(once)
	return once
}

func TestALeaderWhoseDiskStallsMakesWay(t *testing.T) {
	for _, test := range []struct {
		masters      int
		delay, pause time.Duration
	}{{3, 0, 3 * time.Second}, {5, 0, 3 * time.Second}, {3, 300 * ms, 4 * time.Second}, {3, 2 * time.Second, 3 * time.Second}} {
		t.Run(fmt.Sprint(test.masters, " masters, writes of ", test.delay), func(t *testing.T) {
			simulate(t, groupOf(test.masters), func(_ *testing.T, c *cluster) {
				u, old := c.newUser(), c.leader()
				heal := c.healOnce(old.slowDisk(test.delay))
				u.work(4*time.Second, test.pause)
				u.work(11*time.Second, 100*ms)
				c.wantStalled(old)
				heal()
				c.awaitWhole()
				u.work(time.Second, 100*ms)
			})
		})
	}
}

func TestAnIdleLeaderNoticesThatItsDiskHangs(t *testing.T) {
	simulate(t, layout{masterCount: 3}, func(t *testing.T, c *cluster) {
		old := c.leader()
		c.healOnce(old.slowDisk(0))
		took := c.await("another master leads", func() bool { return c.leader() != nil && c.leader() != old })
		if c.wantStalled(old); took > 3*time.Second {
			t.Fatalf("the failover took %v", took)
		}
	})
}

func TestALeaderStaysIfAllDisksAreSlow(t *testing.T) {
	simulate(t, groupOf(3), func(_ *testing.T, c *cluster) {
		u, leader := c.newUser(), c.leader()
		for _, m := range c.masters {
			c.healOnce(m.slowDisk(150 * ms))
		}
		u.work(15*time.Second, 10*time.Second)
		c.wantStalled(leader)
		c.wantLeader(leader)
	})
}

func TestAFollowerWhoseDiskHangsHoldsUpNothing(t *testing.T) {
	simulate(t, groupOf(3), func(t *testing.T, c *cluster) {
		u, hung := c.newUser(), c.followers()[0]
		heal := c.healOnce(hung.slowDisk(0))
		u.work(10*time.Second, 100*ms)
		c.wantStalled(hung)
		before := runtime.NumGoroutine()
		time.Sleep(40 * time.Second)
		if grown := runtime.NumGoroutine() - before; grown > 15 {
			t.Fatalf("%d goroutines have piled up", grown)
		}
		heal()
		c.awaitWhole()
	})
}

func TestAMemberWithAStalledDiskLosesElections(t *testing.T) {
	simulate(t, layout{masterCount: 5}, func(t *testing.T, c *cluster) {
		slow := c.followers()[0]
		c.healOnce(slow.slowDisk(300 * ms))
		time.Sleep(3 * time.Second)
		for range 10 {
			old := c.leader()
			heal := old.isolate()
			time.Sleep(2 * time.Second)
			heal()
			time.Sleep(2 * time.Second)
		}
		if c.logged(slow, "giving up the leadership") || c.logged(slow, "serving as the leader") {
			t.Fatal("it was elected")
		}
	})
}

func TestALoneMasterOutlastsAHungDisk(t *testing.T) {
	simulate(t, groupOf(1), func(t *testing.T, c *cluster) {
		u, lone := c.newUser(), c.masters[0]
		heal, start := c.healOnce(lone.slowDisk(0)), time.Now()
		if err := u.putAndGet(); !errors.Is(err, client.ErrUnavailable) || time.Since(start) > 10*time.Second+100*ms {
			t.Fatalf("a put gave %v after %v", err, time.Since(start))
		}
		c.wantStalled(lone)
		if status, body := lone.get("/query_key?key=first"); status != 503 {
			t.Fatalf("a route gives %d %s", status, body)
		}
		time.Sleep(30 * time.Second)
		heal()
		c.awaitWhole()
		u.work(time.Second, 100*ms)
	})
}

func TestAMasterWhoseDiskHangsCanBeStopped(t *testing.T) {
	for _, masters := range []int{1, 3} {
		simulate(t, groupOf(masters), func(t *testing.T, c *cluster) {
			hung := c.leader()
			c.healOnce(hung.slowDisk(0))
			hung.stop()
			select {
			case <-hung.current.ended:
			case <-time.After(10 * time.Second):
				t.Fatal("it has not stopped")
			}
			c.locked(func() {
				if len(c.problems) == 1 && strings.Contains(c.problems[0], "as if it had been killed") {
					c.problems = nil
				}
			})
		})
	}
}

func TestALeaderWhoseLinkDropsLargePacketsMakesWay(t *testing.T) {
	for _, keys := range []int{1, 256} {
		simulate(t, groupOf(3), func(t *testing.T, c *cluster) {
			u := c.newUser()
			for _, follower := range c.followers() {
				c.healOnce(c.Impair(testutil.Impairment{On: between(c.leader(), follower), Largest: 1000}))
			}
			start, items := time.Now(), make([]client.Item, keys)
			for i := range items {
				items[i] = client.Item{Key: fmt.Sprint(i, strings.Repeat("k", 2000)), Slices: [][]byte{{1}}}
			}
			if err := errors.Join(u.PutBatch(t.Context(), items, client.PutOptions{})...); err != nil || time.Since(start) > 4*time.Second {
				t.Fatalf("a put of %d keys gave %v after %v", keys, err, time.Since(start))
			}
		})
	}
}

// No member can do better than the leader here, and its entry does get through.
func TestALeaderStaysIfAllLinksAreSlow(t *testing.T) {
	simulate(t, groupOf(3), func(t *testing.T, c *cluster) {
		u, leader := c.newUser(), c.leader()
		for _, a := range c.masters {
			for _, b := range c.masters {
				c.Impair(testutil.Impairment{On: from(a, b), Rate: 150 << 10})
			}
		}
		items := make([]client.Item, 128)
		for i := range items {
			items[i] = client.Item{Key: fmt.Sprint(i, strings.Repeat("k", 4000)), Slices: [][]byte{{1}}}
		}
		start := time.Now()
		errs := u.PutBatch(t.Context(), items, client.PutOptions{})
		if resigned := c.logged(leader, "giving up the leadership"); resigned || errors.Join(errs...) != nil {
			t.Fatalf("the put gave %v after %v, and resigned is %v", errs[0], time.Since(start), resigned)
		}
		c.wantLeader(leader)
	})
}

func TestClientsThatAreCutFromTheLeaderCallThroughAFollower(t *testing.T) {
	for name, way := range map[string]func(host, leader *node) func(_, _ *testutil.Host) bool{
		"both ways":       between,
		"to the leader":   from,
		"from the leader": func(host, leader *node) func(_, _ *testutil.Host) bool { return from(leader, host) },
	} {
		t.Run(name, func(t *testing.T) {
			l := groupOf(3)
			l.tuneMaster = func(config *master.Config) { config.Security.Token = "a token for this test" }
			withToken := func(config *client.Config) { config.Engine.Security.Token = "a token for this test" }
			l.tuneClient = func(_ *node, config *client.Config) { withToken(config) }
			simulate(t, l, func(_ *testing.T, c *cluster) {
				u, leader, followers := c.newUser(withToken), c.leader(), c.followers()
				healHolder := c.Impair(testutil.Impairment{On: way(c.holders[0], leader), Cut: true})
				healHome := c.Impair(testutil.Impairment{On: way(c.home, leader), Cut: true})
				u.work(13*time.Second, 1600*ms)
				late := c.newUser(withToken, func(config *client.Config) { config.Masters = []string{followers[0].address()} })
				late.work(time.Second, 100*ms)

				// Once the cut has healed, they need the followers no more.
				healHolder()
				healHome()
				u.work(3*time.Second, 100*ms)
				for _, follower := range followers {
					c.Impair(testutil.Impairment{On: between(c.home, follower), Cut: true})
				}
				u.work(2*time.Second, 100*ms)
				c.wantLeader(leader)
			})
		})
	}
}

func TestAClientGoesRoundARouteThatDropsLargePackets(t *testing.T) {
	simulate(t, groupOf(3), func(t *testing.T, c *cluster) {
		u := c.newUser()
		c.healOnce(c.Impair(testutil.Impairment{On: between(c.home, c.leader()), Largest: 1000}))
		start := time.Now()
		for i := range 10 {
			must(t, u.Put(t.Context(), fmt.Sprint(i, strings.Repeat("k", 2000)), []byte("value")))
			time.Sleep(time.Second)
		}
		if waited := time.Since(start) - 10*time.Second; waited > 4*time.Second {
			t.Fatalf("the puts took %v", waited)
		}
	})
}

func TestMastersThatAreCutFromEachOtherInPartSettle(t *testing.T) {
	for name, test := range map[string]struct {
		masters int
		cuts    [][2]int // from and to; 0 is the leader
	}{
		"the leader from a follower":     {3, [][2]int{{0, 1}, {1, 0}}},
		"one way to a follower":          {3, [][2]int{{0, 1}}},
		"one way from both followers":    {3, [][2]int{{1, 0}, {2, 0}}},
		"the followers from each other":  {3, [][2]int{{1, 2}, {2, 1}}},
		"the leader from all but one":    {5, [][2]int{{0, 1}, {0, 2}, {0, 3}}},
		"all from each other, but for 4": {5, [][2]int{{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}, {2, 3}}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, groupOf(test.masters), func(_ *testing.T, c *cluster) {
				u, masters := c.newUser(), append([]*node{c.leader()}, c.followers()...)
				for _, cut := range test.cuts {
					c.Impair(testutil.Impairment{On: from(masters[cut[0]], masters[cut[1]]), Cut: true})
				}
				u.work(5*time.Second, 4*time.Second)
				u.work(15*time.Second, 100*ms)
			})
		})
	}
}

func TestHeartbeatsGoOnWhileAMountWaits(t *testing.T) {
	l := layout{masterCount: 1, tuneMaster: func(config *master.Config) { config.SyncAlways = true }}
	simulate(t, l, func(t *testing.T, c *cluster) {
		holder := c.open()
		heal := c.healOnce(c.masters[0].slowDisk(50 * ms))
		// Each of these needs an entry of its own, so that the mount waits for seconds.
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 15 {
			go func() { _ = holder.Drain(ctx, "nobody") }()
		}
		time.Sleep(10 * ms)
		mounted := make(chan error, 1)
		go func() {
			_, err := holder.Mount(ctx, client.MountOptions{Size: 8 << 20})
			mounted <- err
		}()
		time.Sleep(100 * ms)
		start := time.Now()
		if err := holder.Ping(ctx); err != nil || time.Since(start) > time.Second {
			t.Fatalf("a heartbeat gave %v after %v", err, time.Since(start))
		}
		must(t, <-mounted)
		heal()
		time.Sleep(time.Second)
		must(t, holder.Put(ctx, "k", []byte("value")))
	})
}

func TestAFollowerCatchesUpOverASlowLink(t *testing.T) {
	simulate(t, groupOf(3), func(t *testing.T, c *cluster) {
		u, behind := c.newUser(), c.followers()[0]
		heal := behind.isolate()
		for batch := range 4 {
			items := make([]client.Item, 128)
			for i := range items {
				items[i] = client.Item{Key: fmt.Sprint(batch, "-", i, strings.Repeat("k", 4000)), Slices: [][]byte{{1}}}
			}
			must(t, errors.Join(u.PutBatch(t.Context(), items, client.PutOptions{})...))
		}
		time.Sleep(3 * time.Second)
		c.Impair(testutil.Impairment{On: from(nil, behind), Rate: 100 << 10})
		heal()
		c.await("it has caught up", behind.ready)
	})
}

// A master that saw its clock go back would renew its leader lease for ever, and virtual time would stand still.
func TestAProcessKeepsItsClockThroughAPowerLoss(t *testing.T) {
	simulate(t, oneGroup, func(t *testing.T, c *cluster) {
		m := c.masters[0]
		dead, before := m.current, m.current.Now()
		m.cutPower(100)()
		m.start()
		if dead.Now() < before || m.current.Now() >= before {
			t.Errorf("the clock read %v; it now reads %v for the dead process and %v for the next", before, dead.Now(), m.current.Now())
		}
	})
}
