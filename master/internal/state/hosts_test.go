package state

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/wire"
)

const blockSize = 64

// site describes engines that share a pool of eight hosts.
type site struct {
	engines, ranks int
	blocksPerHost  int // of all ranks together
	// separate puts the engines on hosts without segments. oneHost gives all segments one address, as a yardstick.
	separate, oneHost bool
	// firstWeight is how many times as many conversations the first engine has as each other.
	firstWeight int
	// roaming sends each turn to any engine. noChecks puts without asking which blocks exist.
	roaming, noChecks bool
	replicas          uint32
	policy            string
	quotas            Quotas
}

// prompt is a chain of blocks. Those of one conversation have the same number.
type prompt struct {
	conversation int
	blocks       []int
}

// serving runs a site's engines. It skips the rig's audit of each entry, as churn does.
type serving struct {
	churn
	site
	holder  *actor
	clients [][]*actor // by engine and rank
	random  *rand.Rand
	between func() // if set, runs after each prompt

	asked, hits, localHits int
	written                map[string]int // values, by host
}

func newServing(t *testing.T, s site) *serving {
	r := newRigWith(t, Config{LeaseTTL: time.Millisecond, ClientTTL: time.Hour, EvictionPolicy: s.policy, Quotas: s.quotas})
	v := &serving{churn: churn{rig: r}, site: s, random: rand.New(rand.NewPCG(2, 2)), written: map[string]int{}}
	v.holder = r.open("")
	for h := range 8 {
		for rank := range s.ranks {
			address := fmt.Sprintf("10.0.0.%d:%d", h, rank)
			if s.oneHost {
				address = fmt.Sprintf("10.0.0.0:%d", h*s.ranks+rank)
			}
			r.mount(v.holder, address, "", uint64(s.blocksPerHost/s.ranks*blockSize))
		}
	}
	for e := range s.engines {
		v.clients = append(v.clients, nil)
		for rank := range s.ranks {
			name := fmt.Sprintf("10.0.%d.%d:%d", wire.Flag(s.separate), e, rank)
			v.clients[e] = append(v.clients[e], r.openAs(&wire.OpenSessionRequest{Name: name}))
		}
	}
	r.now = r.now.Add(time.Second)
	return v
}

func blockKey(block, rank int) string { return fmt.Sprint(block, "@", rank) }

func (v *serving) ask(names []string, purpose wire.Lookup_Purpose) *wire.Found {
	found := &wire.Found{}
	v.lead().Lookup("", &wire.Lookup{Keys: keys(names...), Purpose: purpose}, found, v.now)
	return found
}

func (v *serving) keysOf(p prompt) (names []string) {
	for _, block := range p.blocks {
		for rank := range v.ranks {
			names = append(names, blockKey(block, rank))
		}
	}
	return names
}

func leading(statuses []byte) int {
	return slices.IndexFunc(append(statuses, byte(wire.Status_STATUS_NOT_FOUND)), func(s byte) bool { return s != byte(wire.Status_STATUS_OK) })
}

func (v *serving) serve(p prompt) {
	v.now = v.now.Add(10 * time.Millisecond)
	draw := v.random
	if !v.roaming {
		draw = rand.New(rand.NewPCG(3, uint64(p.conversation)))
	}
	engine := max(0, draw.IntN(v.engines+v.firstWeight)-v.firstWeight)
	purpose := wire.Lookup_PURPOSE_EXISTS
	if v.noChecks {
		purpose = wire.Lookup_PURPOSE_PEEK
	}
	statuses := v.ask(v.keysOf(p), purpose).Statuses
	hits := leading(statuses) / v.ranks
	v.asked, v.hits = v.asked+len(p.blocks)*v.ranks, v.hits+hits*v.ranks
	for rank, c := range v.clients[engine] {
		var present, missing []string
		for i, block := range p.blocks {
			if i < hits {
				present = append(present, blockKey(block, rank))
			} else if statuses[i*v.ranks+rank] != byte(wire.Status_STATUS_OK) {
				missing = append(missing, blockKey(block, rank))
			}
		}
		for objects := wire.NewReader(v.ask(present, wire.Lookup_PURPOSE_READ).Objects); objects.More(); {
			o := new(wire.ObjectDecoder).Object(&objects)
			if v.leader.Segment(o.Replicas[0].Extents[0].Segment).AtHost() == v.leader.Host(fmt.Sprint("10.0.0.", engine)) && !v.separate {
				v.localHits++
			}
		}
		v.client = c
		v.putAll(missing)
	}
}

func (v *serving) putAll(names []string) {
	for len(names) > 0 {
		sizes := slices.Repeat([]uint64{blockSize}, len(names))
		outcome := v.send(&wire.Change{Reserve: &wire.Reserve{Keys: keys(names...), Sizes: sizes, Replicas: v.replicas}})
		granted := grantsOf(outcome)
		if status := wire.Status(outcome.Reserved[len(names)-1]); status != wire.Status_STATUS_OK && status != wire.Status_STATUS_AGAIN {
			v.t.Fatalf("a put gave %v", status)
		}
		commit := &wire.Commit{Keys: keys(names[:len(granted)]...), WantedReplicas: v.replicas}
		for _, replicas := range granted {
			commit.Counts = append(commit.Counts, uint32(len(replicas)))
			for _, replica := range replicas {
				commit.Reservations = append(commit.Reservations, replica.ID)
				v.written[v.leader.Segment(replica.Extents[0].Segment).Address[:8]]++
			}
		}
		v.send(&wire.Change{Commit: commit})
		names = names[len(granted):]
	}
}

// outcome is what a site has achieved in the second half of its prompts.
type outcome struct {
	hitRatio, local float64
	// kept is the share of the usable prefixes that outlasts the loss of a host, on average over the hosts.
	kept float64
	// busiest is the most writes that a host took, as a multiple of the mean.
	busiest float64
}

func (v *serving) run(prompts []prompt) outcome {
	for i, p := range prompts {
		if i == len(prompts)/2 {
			v.asked, v.hits, v.localHits, v.written = 0, 0, 0, map[string]int{}
		}
		if v.serve(p); v.between != nil {
			v.between()
		}
	}
	v.check()
	var most, all int
	for _, n := range v.written {
		most, all = max(most, n), all+n
	}
	_, kept := v.usable(prompts)
	return outcome{float64(v.hits) / float64(v.asked), float64(v.localHits) / float64(v.hits), kept, float64(8*most) / float64(all)}
}

// usable returns the number of usable blocks of the prompts' conversations, and outcome.kept for them.
func (v *serving) usable(prompts []prompt) (blocks int, kept float64) {
	latest, left := map[int]prompt{}, 0
	for _, p := range prompts {
		latest[p.conversation] = p
	}
	for _, p := range latest {
		names := v.keysOf(p)
		blocks += leading(v.ask(names, wire.Lookup_PURPOSE_PEEK).Statuses) / v.ranks
		for _, h := range v.leader.Hosts() {
			lookup, found := &wire.Lookup{Keys: keys(names...), Purpose: wire.Lookup_PURPOSE_PEEK}, &wire.Found{}
			for _, seg := range h.Segments() {
				lookup.Avoid = append(lookup.Avoid, seg.Id)
			}
			v.lead().Lookup("", lookup, found, v.now)
			left += leading(found.Statuses) / v.ranks
		}
	}
	return blocks, float64(left) / float64(blocks*len(v.leader.Hosts()))
}

// conversations returns turns of so many conversations at a time. Each has five turns on average, of 2 to 14 new blocks.
func conversations(turns, atATime int) (prompts []prompt) {
	random, open, nextBlock := rand.New(rand.NewPCG(1, 1)), make([]prompt, atATime), 0
	for i := range turns {
		p := &open[random.IntN(atATime)]
		if p.blocks == nil || random.IntN(5) == 0 {
			*p = prompt{conversation: i}
		}
		for range 2 + random.IntN(13) {
			nextBlock++
			p.blocks = append(p.blocks, nextBlock)
		}
		prompts = append(prompts, *p)
	}
	return prompts
}

func TestALostHostLeavesMostPrefixes(t *testing.T) {
	prompts := conversations(3000, 160)
	for name, change := range map[string]func(*site){
		"ranks hold the segments":    func(*site) {},
		"one engine writes the most": func(s *site) { s.firstWeight = 9 },
		"turns go to any engine":     func(s *site) { s.roaming = true },
		"separate holders":           func(s *site) { s.separate = true },
		"one engine":                 func(s *site) { s.separate, s.engines = true, 1 },
		"puts come without checks":   func(s *site) { s.separate, s.noChecks = true, true },
		"two replicas":               func(s *site) { s.replicas, s.blocksPerHost = 2, 2*s.blocksPerHost },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := site{engines: 8, ranks: 2, blocksPerHost: 1600}
			change(&s)
			got := newServing(t, s).run(prompts)
			s.oneHost = true
			spread := newServing(t, s).run(prompts)
			t.Logf("%+v; with one address the hit ratio is %.3f", got, spread.hitRatio)
			// The policy's hits vary by a few percent with the seed of the hashes, so `mooncake_bench prefix` is the finer measure.
			if got.kept < 0.75 || got.hitRatio < 0.92*spread.hitRatio || got.busiest > 1.6 || s.replicas == 2 && got.kept < 1 {
				t.Error("that is not good enough")
			}
		})
	}
}

// putOn returns the hosts of n new values that a client puts in one call.
func (v *serving) putOn(c *actor, n int) map[string]int {
	var names []string
	for range n {
		v.puts++
		names = append(names, fmt.Sprint("value", v.puts))
	}
	v.client, v.written, v.now = c, map[string]int{}, v.now.Add(time.Millisecond)
	v.putAll(names)
	return v.written
}

func TestNothingIsEvictedWhileAnyHostHasRoom(t *testing.T) {
	for _, separate := range []bool{false, true} {
		v := newServing(t, site{engines: 1, ranks: 2, blocksPerHost: 100, separate: separate})
		for call := range 800 / 16 {
			if hosts := v.putOn(v.clients[0][0], 16); !separate && call < 6 && hosts["10.0.0.0"] != 16 || call < 40 && len(hosts) > 1 {
				t.Fatalf("call %d went to %v", call, hosts)
			}
		}
		if v.check(); v.leader.Stats().Keys != 800 {
			t.Fatalf("%d of 800 values are left", v.leader.Stats().Keys)
		}
	}
}

func TestAWriterWithoutSegmentsFillsTheHostsEvenly(t *testing.T) {
	v := newServing(t, site{engines: 1, ranks: 1, blocksPerHost: 1000, separate: true})
	for range 400 {
		v.putOn(v.clients[0][0], 10)
	}
	for _, h := range v.leader.Hosts() {
		if used := (h.Size() - h.Free()) / blockSize; used < 250 || used > 750 {
			t.Errorf("in a pool that is half full, a host has %d of 1000 values", used)
		}
	}
}

func TestANewHostInAFullPoolTakesABoundedShare(t *testing.T) {
	v := newServing(t, site{engines: 1, ranks: 1, blocksPerHost: 400, separate: true})
	put := func(calls int) (onNew int) {
		for range calls {
			onNew += v.putOn(v.clients[0][0], 10)["10.0.0.8"]
		}
		return onNew
	}
	put(640)
	v.mount(v.open(""), "10.0.0.8:0", "", 400*blockSize)
	// It has a ninth of the pool, so it may take two ninths of the writes, and one visit more.
	if n := put(100); n < 150 || n > 222+50 {
		t.Errorf("the new host took %d of 1000 values", n)
	}
	if put(200); v.leader.Stats().Keys < 3500 {
		t.Errorf("the pool holds %d values of 3600", v.leader.Stats().Keys)
	}
}

func TestColdValuesOfALostHostCanStillBeEvicted(t *testing.T) {
	v := newServing(t, site{engines: 2, ranks: 1, blocksPerHost: 100, replicas: 2})
	cold := &v.leader.ranking.cold
	for i := 0; cold.bytes == 0; i++ {
		v.putOn(v.clients[i%2][0], 10)
	}
	for h := range cold.byHost {
		request := &wire.UnmountRequest{Session: v.holder.Session, Region: h.Segments()[0].Region}
		v.must(v.propose(func(p *Plan) error { return p.Unmount(request) }))
	}
	v.pass(time.Second, []*actor{v.holder})
	inLine := 0
	for _, ok := v.leader.ranking.policy().Take(); ok; _, ok = v.leader.ranking.policy().Take() {
		inLine++
	}
	if cold.bytes != 0 || inLine != v.leader.Stats().Keys {
		t.Fatalf("%d bytes are cold, and the policy has %d of %d values", cold.bytes, inLine, v.leader.Stats().Keys)
	}
}

func TestAColdValueThatIsReadStays(t *testing.T) {
	v := newServing(t, site{engines: 8, ranks: 1, blocksPerHost: 100, policy: eviction.LRU})
	for _, engine := range v.clients {
		v.putOn(engine[0], 10)
	}
	for _, engine := range v.clients {
		v.putOn(engine[0], 90)
	}
	v.putOn(v.clients[1][0], 10) // It passes the oldest values, which are on the first host.
	if cold := v.leader.ranking.cold.bytes; cold != 10*blockSize {
		t.Fatalf("%d bytes are cold", cold)
	}
	v.now = v.now.Add(time.Millisecond)
	v.ask([]string{"value1"}, wire.Lookup_PURPOSE_READ)
	v.now = v.now.Add(time.Second)
	v.putOn(v.clients[0][0], 9)
	if present := v.ask([]string{"value1", "value2", "value10"}, wire.Lookup_PURPOSE_PEEK).Statuses; leading(present) != 1 || leading(present[2:]) != 0 {
		t.Fatalf("the statuses are %v", present)
	}
}
