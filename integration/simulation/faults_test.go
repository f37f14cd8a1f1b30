//go:build simulation

package simulation

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/segment"
)

// span is a range of durations.
type span struct{ least, most time.Duration }

func (s span) draw(rng *rand.Rand) time.Duration {
	return s.least + time.Duration(rng.Int64N(int64(s.most-s.least)+1))
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// role is a set of kinds of node.
type role int

const (
	masters role = 1 << iota
	holders
	callers
	anyone = masters | holders | callers
)

// reach says what a fault may cost, beyond the calls of the node that it strikes.
type reach int

const (
	// oneWay leaves the node a sound way to some master and to some holder.
	oneWay reach = iota
	// oneNode may cost that node its values.
	oneNode
	// everyone may hold up the whole cluster while it lasts.
	everyone
)

// kind is a kind of fault.
type kind struct {
	name    string
	strikes role
	reach   reach
	// exclusive is set if a node can have only one such fault at a time.
	exclusive bool
	// begin starts the fault at n. Other is another node, for a fault that takes two.
	begin func(n, other *node, rng *rand.Rand) (heal func())
}

// pauses reports whether the fault makes threads sleep now and then. That does harm only if
// other calls come at the right moments, so such a fault lasts longer.
func (k kind) pauses() bool { return strings.HasPrefix(k.name, "pauses") }

func impair(on func(n, other *node) func(from, to *testutil.Host) bool, how func(*rand.Rand) testutil.Impairment,
) func(n, other *node, rng *rand.Rand) func() {
	return func(n, other *node, rng *rand.Rand) func() {
		fault := how(rng)
		fault.On = on(n, other)
		return n.cluster.Impair(fault)
	}
}

func allWays(n, _ *node) func(from, to *testutil.Host) bool  { return between(n, nil) }
func outbound(n, _ *node) func(from, to *testutil.Host) bool { return from(n, nil) }
func inbound(n, _ *node) func(from, to *testutil.Host) bool  { return from(nil, n) }

func cut(*rand.Rand) testutil.Impairment { return testutil.Impairment{Cut: true} }

func wrongMTU(*rand.Rand) testutil.Impairment { return testutil.Impairment{Largest: 1000} }

func delay(rng *rand.Rand) testutil.Impairment {
	return testutil.Impairment{Delay: span{0, pick(rng, 20*ms, 250*ms, 700*ms)}.draw(rng)}
}

func throttle(rng *rand.Rand) testutil.Impairment {
	return testutil.Impairment{Rate: pick(rng, 25_000, 200_000, 2_000_000)}
}

var kinds = []kind{
	{"killed", anyone, oneNode, true, func(n, _ *node, _ *rand.Rand) func() {
		n.kill()
		return n.start
	}},
	{"power lost", anyone, oneNode, true, func(n, _ *node, rng *rand.Rand) func() {
		restore := n.cutPower(pick(rng, 0, 50))
		return func() {
			restore()
			n.start()
		}
	}},
	{"stopped", anyone, oneNode, true, func(n, _ *node, _ *rand.Rand) func() {
		n.stop()
		return func() {
			n.kill()
			n.start()
		}
	}},
	{"frozen", anyone, oneNode, true, func(n, _ *node, _ *rand.Rand) func() { return n.freeze() }},
	{"pauses at locks", anyone, everyone, false, pauseAt(false, 15, 5*ms, 300*ms, 1000*ms)},
	{"pauses at clock reads", holders | callers, everyone, false, pauseAt(true, 3, 300*ms, 1000*ms)},
	{"pauses at a master's clock reads", masters, everyone, false, pauseAt(true, 5, 1200*ms)},
	{"clock's rate changed", anyone, oneWay, false, func(n, _ *node, rng *rand.Rand) func() {
		n.setClockRate(pick(rng, slowestClock, 1))
		return func() {}
	}},

	{"isolated", anyone, oneNode, false, impair(allWays, cut)},
	{"mute", anyone, oneNode, false, impair(outbound, cut)},
	// A deaf leader gives up on entries that its followers have, and that apply later.
	{"deaf", anyone, oneNode, false, impair(inbound, cut)},
	{"cut from one node", anyone, oneWay, false, impair(between, cut)},
	{"cut from one node, one way", anyone, oneWay, false, impair(from, cut)},
	{"wrong MTU", anyone, oneNode, false, impair(allWays, wrongMTU)},
	{"slow to send", anyone, oneNode, false, impair(outbound, delay)},
	{"slow to one node", anyone, oneWay, false, impair(from, delay)},
	{"throttled", anyone, oneNode, false, impair(allWays, throttle)},
	{"connections closed", anyone, oneWay, false, func(n, _ *node, _ *rand.Rand) func() {
		n.Disconnect()
		return func() {}
	}},

	{"disk slow", masters, oneNode, true, func(n, _ *node, rng *rand.Rand) func() {
		return n.slowDisk(span{ms, pick(rng, 20*ms, 600*ms)}.draw(rng))
	}},
	{"disk hung", masters, oneNode, true, func(n, _ *node, _ *rand.Rand) func() { return n.slowDisk(0) }},
	{"all masters' power lost", masters, everyone, true, cutAllPower},
	{"folder lost", masters, oneNode, true, loseFolder},
	{"second segment", holders | callers, oneWay, false, mountAnother},
}

// cutAllPower strikes the other masters too, as far as they are up, and brings those back at once.
func cutAllPower(n, _ *node, rng *rand.Rand) (heal func()) {
	percentKept := pick(rng, 0, 50)
	for _, m := range n.cluster.masters {
		if m != n && m.current.life.Err() == nil {
			m.cutPower(percentKept)()
			defer m.start()
		}
	}
	restore := n.cutPower(percentKept)
	return func() {
		restore()
		n.start()
	}
}

// loseFolder is only a kill unless all masters are ready, as a careful operator would check.
func loseFolder(n, _ *node, _ *rand.Rand) (heal func()) {
	c := n.cluster
	safe := len(c.masters) > 1 && !slices.ContainsFunc(c.masters, func(m *node) bool { return m.current.thawed.Load() != nil || !m.ready() })
	if n.kill(); safe {
		c.note("%s gets an empty folder", n.name)
		n.replaceDisk()
	}
	return n.start
}

func mountAnother(n, _ *node, rng *rand.Rand) (heal func()) {
	p, grace := n.current, pick(rng, 0, time.Second)
	wanted, unmount := context.WithCancel(p.life)
	n.cluster.running.Go(func() {
		p.enter()
		c := p.client.Load()
		if c == nil {
			return
		}
		defer n.cluster.observer.drains(p)()
		if id, err := c.Mount(p.life, client.MountOptions{Size: segment.MinSize}); err == nil {
			<-wanted.Done()
			_ = c.Unmount(p.life, id, grace) // After a failure it goes by itself.
		}
	})
	return unmount
}
