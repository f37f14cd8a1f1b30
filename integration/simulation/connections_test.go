//go:build simulation

package simulation

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil"
)

// fleet is too large for a client to prepare all of it.
var fleet = layout{masterCount: 1, holderCount: 12, segmentSize: 4 << 20}

// holdersWith lists the holders for which count gives more than 0.
func (c *cluster) holdersWith(count func(*testutil.Host) int) (numbers []int) {
	for i, h := range c.holders {
		if count(h.Host) > 0 {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

func (c *cluster) wantConnected(holders ...int) {
	c.t.Helper()
	time.Sleep(10 * ms)
	if got := c.holdersWith(c.home.Connections); !slices.Equal(got, holders) {
		c.t.Fatalf("the caller is connected to the holders %v; want %v", got, holders)
	}
}

// putOn stores a small value on one holder.
func (p *patient) putOn(holder int) batch {
	p.t.Helper()
	p.sick = p.holders[holder]
	return p.put(1, 100, 1)
}

func TestIdleMembersNeverConnectToEachOther(t *testing.T) {
	withPatient(t, fleet, func(t *testing.T, p *patient) {
		time.Sleep(5 * time.Second)
		for _, n := range append(p.nodes(), p.home) {
			if dialled := p.holdersWith(n.Dialled); dialled != nil {
				t.Errorf("%s has dialled the holders %v", n.name, dialled)
			}
		}
	})
}

func TestAClientKeepsConnectionsOnlyWhileItUsesThem(t *testing.T) {
	withPatient(t, fleet, func(t *testing.T, p *patient) {
		rare, frequent := p.putOn(3), p.putOn(7)
		p.wantConnected(3, 7)
		dials := p.home.Dialled(p.holders[7].Host)
		for range 10 {
			time.Sleep(time.Second)
			must(t, p.get(frequent))
		}
		if p.wantConnected(7); p.home.Dialled(p.holders[7].Host) != dials {
			t.Fatal("a connection in steady use was made anew")
		}

		// A holder that keeps being needed after its connection has gone comes to keep one.
		for round := range 6 {
			if time.Sleep(10 * time.Second); round == 3 {
				dials = p.home.Dialled(p.holders[3].Host)
			}
			must(t, p.get(rare))
		}
		if p.home.Dialled(p.holders[3].Host) != dials {
			t.Fatal("a holder that is read every 10 s is still dialled each time")
		}
		time.Sleep(20 * time.Second)
		p.wantConnected()
		p.wantNoWarning(downWarning)
	})
}

func TestOneLostPacketDoesNotFailAFirstTransfer(t *testing.T) {
	withPatient(t, fleet, func(t *testing.T, p *patient) {
		stored := p.putOn(3)
		time.Sleep(5 * time.Second)
		p.wantConnected()
		p.home.current.losesSYN.Store(true)
		must(t, p.get(stored))
		if p.wantNoWarning(downWarning); p.home.current.losesSYN.Load() {
			t.Fatal("the get made no connection")
		}
	})
}

func TestTheLeastRecentlyUsedHolderMakesWay(t *testing.T) {
	l := fleet
	l.limits = map[string]int{"peers": 3}
	withPatient(t, l, func(t *testing.T, p *patient) {
		first := p.putOn(0)
		p.putOn(1)
		p.putOn(2)
		must(t, p.get(first))
		p.putOn(3)
		p.wantConnected(0, 2, 3)

		// One batch may use more holders than stay connected.
		must(t, p.get(p.put(1, 100, len(p.holders))))
		if kept := p.holdersWith(p.home.Connections); len(kept) != 3 {
			t.Fatalf("the caller is connected to the holders %v; want three", kept)
		}
		p.wantNoWarning(downWarning)
	})
}

func TestASmallPoolStaysPreparedForAClientThatMayCall(t *testing.T) {
	for name, sign := range map[string]func(*cluster){
		"has no segment":     func(c *cluster) { c.open() },
		"registers a buffer": func(c *cluster) { must(c.t, c.openHolder().Register(make([]byte, 1))) },
		"checks for a key": func(c *cluster) {
			_, err := c.openHolder().Exists(c.t.Context(), "key")
			must(c.t, err)
		},
		"puts": func(c *cluster) { must(c.t, c.openHolder().Put(c.t.Context(), "key", []byte{1})) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, threeHolders, func(t *testing.T, c *cluster) {
				sign(c)
				c.wantConnected(0, 1, 2)
				dials := c.home.Dialled(c.holders[0].Host)
				time.Sleep(70 * time.Second)
				if c.wantConnected(0, 1, 2); c.home.Dialled(c.holders[0].Host) != dials {
					t.Fatal("a prepared connection was made anew")
				}
				c.holders[1].kill()
				c.holders[1].start()
				time.Sleep(5 * time.Second)
				c.wantConnected(0, 1, 2)
			})
		})
	}
}

// openHolder returns a client with a segment, and checks that this alone connects it to nobody.
func (c *cluster) openHolder() *client.Client {
	opened := c.open(func(config *client.Config) { config.SegmentSize = 1 << 20 })
	c.wantConnected()
	return opened
}

func TestAFleetsClientPreparesItsNeighboursOnce(t *testing.T) {
	l := fleet
	l.oneMachine = true
	withPatient(t, l, func(_ *testing.T, p *patient) {
		time.Sleep(30 * time.Second)
		p.wantConnected(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)
		time.Sleep(40 * time.Second)
		p.wantConnected()
	})
}

// On this network a connection takes one round trip for its greeting, and one for its hello or its question.
func TestAColdBatchWaitsForOneConnection(t *testing.T) {
	const roundTrip = 10 * ms
	withPatient(t, fleet, func(t *testing.T, p *patient) {
		for _, h := range p.holders {
			p.Impair(testutil.Impairment{On: from(p.home, h), Delay: roundTrip})
		}
		for _, when := range []string{"first", "after its connections have expired"} {
			began := time.Now()
			p.put(1, 100, len(p.holders))
			if trips := time.Since(began) / roundTrip; trips != 3 {
				t.Fatalf("%s, a put to all holders took %d round trips; want 3", when, trips)
			}
			time.Sleep(10 * time.Second)
			p.wantConnected()
		}
	})
}

func TestABatchTalksToSoManyHoldersAtATime(t *testing.T) {
	l := fleet
	l.limits = map[string]int{"peers": 2, "fan-out": 3}
	withPatient(t, l, func(t *testing.T, p *patient) {
		most := 0
		var watching sync.WaitGroup
		watching.Go(func() {
			for range 1000 {
				time.Sleep(latency / 2)
				most = max(most, len(p.holdersWith(p.home.Connections)))
			}
		})
		b := p.put(1, 100, len(p.holders))
		watching.Wait()
		// The caller's own goroutine takes one holder too.
		if most > 2+3+1 || len(p.holdersOf(b.keys[0])) != len(p.holders) {
			t.Fatalf("the caller was connected to %d holders at once, and wrote to %v", most, p.holdersOf(b.keys[0]))
		}
	})
}

func TestExaminationsDoNotWalkTheFleet(t *testing.T) {
	withPatient(t, fleet, func(t *testing.T, p *patient) {
		p.Impair(testutil.Impairment{On: between(p.sick, p.home), Rate: narrow})
		must(t, p.get(p.put(1, 60<<10, 1)))
		p.await("the holder counts as slow", func() bool { return p.logged(p.home, slowWarning) })
		time.Sleep(time.Minute)
		if dialled := p.holdersWith(p.home.Dialled); len(dialled) > 5 {
			t.Fatalf("the caller has dialled the holders %v", dialled)
		}
	})
}

func TestAHolderAtItsLimitServesEveryCaller(t *testing.T) {
	const limit = 4
	simulate(t, layout{masterCount: 1, holderCount: 1, segmentSize: 4 << 20, limits: map[string]int{"links": limit}}, func(t *testing.T, c *cluster) {
		var callers []*client.Client
		for range 4 * limit {
			callers = append(callers, c.open())
		}
		for round := range 3 {
			time.Sleep(2 * time.Second)
			if open := c.holders[0].Connections(c.home.Host); open > limit {
				t.Fatalf("the holder keeps %d connections", open)
			}
			for i, caller := range callers {
				key := fmt.Sprint(round, i)
				must(t, caller.Put(t.Context(), key, []byte(key)))
				if got, err := callers[len(callers)-1-i].Get(t.Context(), key); err != nil || string(got) != key {
					t.Fatalf("%s gave %q, %v", key, got, err)
				}
			}
		}
		if c.logged(c.home, downWarning) {
			t.Fatal("a caller has blamed the holder")
		}
	})
}
