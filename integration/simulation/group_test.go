//go:build simulation

package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/master"
)

var oneGroup = layout{masterCount: 3, holderCount: 1, segmentSize: 1 << 20}

func knowsOnly(m *node) func(*client.Config) {
	return func(c *client.Config) { c.Masters = []string{m.address()} }
}

func TestAGroupFormsInAnyOrder(t *testing.T) {
	// The lowest address founds the group, so its place in the order is what varies.
	for place := range 3 {
		l := oneGroup
		l.inTurn = true
		l.tuneClient = func(n *node, c *client.Config) { knowsOnly(n.cluster.followers()[0])(c) }
		simulate(t, l, func(t *testing.T, c *cluster) {
			order := slices.Insert(slices.Clone(c.masters[1:]), place, c.masters[0])
			for _, m := range order[:2] {
				m.start()
				time.Sleep(3 * time.Second)
				if status, _ := m.get("/ready"); status != 503 {
					t.Fatalf("with the founder at %d, %s gives %d before the last member has started", place, m.name, status)
				}
			}
			order[2].start()
			c.await("one leads", func() bool { return c.leader() != nil })
			c.holders[0].start()
			c.awaitWhole()
			keepBusy(c, c.open(knowsOnly(c.followers()[1])), false)()
		})
	}
}

// keepBusy has three threads store pinned values and read them back, beside values to evict if churn is set. No call
// may fail or take 3 s. When finish is called, every pinned value must still be there.
func keepBusy(c *cluster, store *client.Client, churn bool) (finish func()) {
	ctx := context.Background()
	read := func(key string) error {
		value, err := store.Get(ctx, key)
		if err == nil && !bytes.Equal(value, []byte(key)) {
			return fmt.Errorf("%s has the value %q", key, value)
		}
		return err
	}
	busy, stop := context.WithCancel(c.t.Context())
	var threads sync.WaitGroup
	for thread := range 3 {
		threads.Go(func() {
			var keys []string
			for ; busy.Err() == nil; time.Sleep(100 * ms) {
				key, began := fmt.Sprint("busy-", thread, "-", len(keys)), time.Now()
				keys = append(keys, key)
				c.check(store.PutBatch(ctx, []client.Item{{Key: key, Slices: [][]byte{[]byte(key)}}}, client.PutOptions{HardPin: true})[0])
				if churn {
					c.check(store.Put(ctx, "filler-"+key, make([]byte, 64<<10)))
				}
				if c.check(read(key)); time.Since(began) > 3*time.Second {
					c.problem("the calls for %s took %v", key, time.Since(began))
				}
			}
			for _, key := range keys {
				c.check(read(key))
			}
		})
	}
	time.Sleep(time.Second)
	return func() {
		time.Sleep(time.Second)
		stop()
		threads.Wait()
	}
}

func TestAGroupLosesNothingWithItsLeader(t *testing.T) {
	for name, full := range map[string]bool{"pool with room": false, "full pool": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, oneGroup, func(t *testing.T, c *cluster) {
				store := c.open(knowsOnly(c.leader()))
				finish := keepBusy(c, store, full)
				if found, err := store.Peek(t.Context(), "filler-busy-0-0"); err != nil || found[0] {
					t.Errorf("the first filler has not been evicted: %v", err)
				}
				for _, strike := range []func(*node) func(){
					func(n *node) func() { n.kill(); return n.start }, (*node).freeze, (*node).isolate,
				} {
					heal := strike(c.leader())
					time.Sleep(4 * time.Second)
					heal()
					c.awaitWhole()
				}
				finish()
			})
		})
	}
}

// The put reaches one follower and not the leader's disk. Then that follower is away, and the others elect a leader.
func TestAPutThatOnlyOneDiskHasIsNotAcknowledged(t *testing.T) {
	simulate(t, oneGroup, func(t *testing.T, c *cluster) {
		store, leader, followers := c.open(), c.leader(), c.followers()
		for i := range 3 { // The next put then takes only one entry, since its space is stashed.
			must(t, store.Put(t.Context(), fmt.Sprint(i), []byte("value")))
		}
		followers[0].kill()
		heal, put := leader.slowDisk(0), make(chan error, 1)
		go func() { put <- store.Put(t.Context(), "key", []byte("value")) }()
		if time.Sleep(100 * ms); len(put) > 0 {
			t.Error("the put has returned")
		}
		followers[1].kill()
		leader.cutPower(0)()
		heal()
		leader.start()
		followers[0].start()
		must(t, <-put)
		if value, err := store.Get(t.Context(), "key"); err != nil || string(value) != "value" {
			t.Errorf("the put was acknowledged, and a get gives %q, %v", value, err)
		}
		followers[1].start()
		c.awaitWhole()
	})
}

func TestAGroupRestartsUnderLoad(t *testing.T) {
	l := oneGroup
	l.tuneMaster = func(c *master.Config) { c.SnapshotAfter = 16 << 10 }
	simulate(t, l, func(_ *testing.T, c *cluster) {
		finish := keepBusy(c, c.open(), false)
		// One by one, the leader first, and waiting only for the restarted member.
		for _, m := range append([]*node{c.leader()}, c.followers()...) {
			m.stop()
			<-m.current.ended
			m.kill()
			m.start()
			c.await(m.name+" is ready", m.ready)
		}
		for _, m := range c.masters {
			m.cutPower(0)()
		}
		for _, m := range c.masters {
			m.start()
		}
		c.awaitWhole()
		finish()
	})
}

func TestAGroupExpiresNoHolderForTimeWithoutALeader(t *testing.T) {
	simulate(t, oneGroup, func(t *testing.T, c *cluster) {
		store, followers := c.open(), c.followers()
		must(t, store.Put(t.Context(), "key", []byte("value")))
		followers[0].kill()
		followers[1].kill()
		// Frozen, it cannot save itself by reaching the next leader ahead of its first upkeep.
		thaw := c.holders[0].freeze()
		time.Sleep(2 * master.DefaultConfig().ClientTTL)
		followers[0].start()
		c.await("one leads", func() bool { return c.leader() != nil })
		time.Sleep(time.Second)
		thaw()
		c.await("the holder is heard again", func() bool {
			_, err := store.Get(t.Context(), "key")
			if !errors.Is(err, client.ErrUnreachable) && !errors.Is(err, client.ErrUnavailable) {
				must(t, err)
			}
			return err == nil
		})
	})
}
