package faults

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

const (
	ms = time.Millisecond

	// The values of Chunk.Reply at a holder's proxy.
	toHolder, fromHolder = false, true
)

var (
	// brief outlasts the read window, and no timeout.
	brief = span{50 * ms, 700 * ms}
	// stalling outlasts an election, and the stall timeout of a transfer.
	stalling = span{1200 * ms, 2200 * ms}
)

// tracks lists all faults. Sessions age only under a leader, so masters get the longest rests.
func (c *cluster) tracks() []*track {
	expiring := span{c.ClientTTL + 500*ms, c.ClientTTL + 1500*ms}
	holder := func(rng *rand.Rand) *member { return pick(rng, c.holders[1:]) }
	client := func(rng *rand.Rand) *member { return pick(rng, c.clients) }
	return []*track{
		{gap: span{1000 * ms, 2500 * ms}, faults: []fault{
			{"master killed", span{50 * ms, 2000 * ms}, func(rng *rand.Rand) func() { return killMasters(c.victim(rng)) }},
			{"masters all killed", brief, func(*rand.Rand) func() { return killMasters(c.masters...) }},
			{"master terminated", brief, c.terminateMaster},
			{"master frozen briefly", brief, func(rng *rand.Rand) func() { return freeze(c.victim(rng).Process) }},
			{"master frozen", stalling, func(rng *rand.Rand) func() { return freeze(c.victim(rng).Process) }},
			{"master cut from the other masters", stalling, c.cutFromPeers},
			{"master cut from one other", stalling, c.cutOneLink},
			{"master cut from everyone", stalling, c.cutMaster},
		}},
		{gap: span{300 * ms, 1500 * ms}, faults: slices.Concat(c.memberFaults("holder", holder, expiring), []fault{
			{"holder cut from its clients", stalling, c.cutHolder},
		})},
		{gap: span{50 * ms, 400 * ms}, faults: slices.Concat(c.memberFaults("client", client, expiring), []fault{
			{"client frozen briefly", brief, func(rng *rand.Rand) func() { return freeze(client(rng).Process) }},
			{"client frozen past its TTL", expiring, func(rng *rand.Rand) func() { return freeze(client(rng).Process) }},
		})},
		{gap: span{500 * ms, 2000 * ms}, faults: c.transferFaults()},
	}
}

func (c *cluster) memberFaults(kind string, choose func(*rand.Rand) *member, expiring span) []fault {
	frozen := func(rng *rand.Rand) func() { return freeze(choose(rng).Process) }
	return []fault{
		{kind + " killed", brief, func(rng *rand.Rand) func() { return c.killMember(choose(rng)) }},
		{kind + " terminated", brief, func(rng *rand.Rand) func() { return c.terminateMember(choose(rng)) }},
		{kind + " frozen briefly", brief, frozen},
		{kind + " frozen past its TTL", expiring, frozen},
		{kind + " cut from the masters", expiring, func(rng *rand.Rand) func() { return c.cutFromMasters(rng, choose(rng)) }},
	}
}

// transferFaults hit values on their way through a proxy, which only those over TCP take.
func (c *cluster) transferFaults() []fault {
	if c.Path != engine.PathTCP {
		return nil
	}
	catch := func(reply bool, verdict storetest.Verdict) func(*rand.Rand) func() {
		return func(rng *rand.Rand) func() { return c.catch(pick(rng, c.holders), reply, verdict) }
	}
	return []fault{
		{"writes delivered late", stalling, c.delayWrites},
		{"writes broken off", brief, catch(toHolder, storetest.Break)},
		{"reads delivered late", brief, catch(fromHolder, storetest.Hold)},
		{"reads broken off", brief, catch(fromHolder, storetest.Break)},
	}
}

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }

// victim is mostly the leader.
func (c *cluster) victim(rng *rand.Rand) *master {
	if leader := c.leader(); rng.IntN(4) > 0 && leader != nil {
		c.tally["aim: faults of one master that hit the leader"]++
		return leader
	}
	return pick(rng, c.masters)
}

func freeze(p *proctest.Process) (end func()) {
	p.Freeze()
	return p.Thaw
}

func killMasters(masters ...*master) (end func()) {
	for _, m := range masters {
		m.Signal(syscall.SIGKILL)
	}
	for _, m := range masters {
		m.Wait()
	}
	return func() {
		for _, m := range masters {
			m.Restart()
		}
		for _, m := range masters {
			m.AwaitLog("master started") // It handles SIGTERM from then on.
		}
	}
}

func (c *cluster) terminateMaster(rng *rand.Rand) (end func()) {
	m := c.victim(rng)
	return c.terminate(m.Process, func() {
		m.Restart()
		m.AwaitLog("master started")
	})
}

func (c *cluster) killMember(m *member) (end func()) {
	m.Kill()
	return func() { c.restart(m) }
}

func (c *cluster) terminateMember(m *member) (end func()) {
	return c.terminate(m.Process, func() { c.restart(m) })
}

func (c *cluster) restart(m *member) {
	m.Restart()
	c.begin(m)
}

// terminate lets other faults begin during the hand-over or the drain.
func (c *cluster) terminate(p *proctest.Process, restart func()) (end func()) {
	p.Signal(syscall.SIGTERM)
	return func() {
		if code := p.Wait(); code != 0 {
			c.t.Fatalf("process %d answered SIGTERM with the exit code %d", p.Pid(), code)
		}
		restart()
	}
}

// partition either breaks connections, or holds their bytes and delivers them at the end.
func (c *cluster) partition(rng *rand.Rand, match func(*storetest.Proxy, storetest.Chunk) bool) (end func()) {
	return c.network.impose(&cut{pick(rng, []storetest.Verdict{storetest.Hold, storetest.Break}), match})
}

// cutFromPeers leaves a deposed leader within the clients' reach.
func (c *cluster) cutFromPeers(rng *rand.Rand) (end func()) {
	m := c.victim(rng)
	return c.partition(rng, func(at *storetest.Proxy, chunk storetest.Chunk) bool {
		return at == m.proxy && through(chunk, socket.ProtoRaft) || calledBy(chunk, m)
	})
}

// cutOneLink works one way: the second master can still call the first.
func (c *cluster) cutOneLink(rng *rand.Rand) (end func()) {
	m := c.victim(rng)
	other := c.masters[(slices.Index(c.masters, m)+1+rng.IntN(masterCount-1))%masterCount]
	return c.partition(rng, func(at *storetest.Proxy, chunk storetest.Chunk) bool { return at == other.proxy && calledBy(chunk, m) })
}

func (c *cluster) cutMaster(rng *rand.Rand) (end func()) {
	m := c.victim(rng)
	return c.partition(rng, func(at *storetest.Proxy, chunk storetest.Chunk) bool { return at == m.proxy || calledBy(chunk, m) })
}

func (c *cluster) cutHolder(rng *rand.Rand) (end func()) {
	h := pick(rng, c.holders)
	return c.partition(rng, func(at *storetest.Proxy, _ storetest.Chunk) bool { return at == h.proxy })
}

// cutFromMasters leaves the member its data paths while its session expires.
func (c *cluster) cutFromMasters(rng *rand.Rand, m *member) (end func()) {
	its := dialledBy(m.Pid())
	return c.partition(rng, func(_ *storetest.Proxy, chunk storetest.Chunk) bool {
		return (through(chunk, socket.ProtoControl) || through(chunk, socket.ProtoLane) || through(chunk, socket.ProtoHeartbeat)) && its(chunk)
	})
}

// catch stops the next few connections to h that are in mid-value. All others go
// on, so the space is reused meanwhile if the master allows it.
func (c *cluster) catch(h *member, reply bool, verdict storetest.Verdict) (end func()) {
	const connections, midValue = 3, 16 << 10
	caught := map[int]bool{} // guarded by the lock of h's proxy
	return c.network.impose(&cut{verdict, func(at *storetest.Proxy, chunk storetest.Chunk) bool {
		if at != h.proxy || chunk.Reply != reply {
			return false
		}
		if len(caught) < connections && len(chunk.Data) >= midValue {
			caught[chunk.Port] = true
		}
		return caught[chunk.Port]
	}})
}

// delayWrites lets writes land after their writers have given up, and before the
// requests to cut them off.
func (c *cluster) delayWrites(rng *rand.Rand) (end func()) {
	h := pick(rng, c.holders)
	deliverRequests := c.network.impose(&cut{storetest.Hold, func(at *storetest.Proxy, chunk storetest.Chunk) bool {
		return at == h.proxy && through(chunk, socket.ProtoPeer)
	}})
	deliverWrites := c.catch(h, toHolder, storetest.Hold)
	return func() {
		deliverWrites()
		time.Sleep(50 * ms)
		deliverRequests()
	}
}
