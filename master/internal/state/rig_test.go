package state

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// rig is two members with a log between them and a clock that only the test moves.
type rig struct {
	t                failer
	config           Config
	leader, follower *State
	term             uint64
	now              sys.Time
	nonce            uint64
	lastSession      uint64 // of those that openAs has opened
	oldClients       bool
}

// actor is a client.
type actor struct {
	*wire.Session
	sequence uint64
	silent   bool
	// These are what it has made of the news; see hear.
	topology *wire.Topology
	roster   *wire.Roster
}

func newRig(t failer) *rig {
	return newRigWith(t, Config{LeaseTTL: 10 * time.Second, ClientTTL: 10 * time.Second, SoftPinTTL: time.Minute,
		MaxSoftPinTTL: time.Hour, EvictSoftPinned: true, RepairRate: 128,
		Offload: Offload{Wait: time.Second, TTL: time.Minute, PromoteAfter: 2}})
}

func newRigWith(t failer, config Config) *rig {
	r := &rig{t: t, config: config, leader: New(config), follower: New(config), now: sys.Time(time.Hour)}
	r.failover()
	r.must(r.propose(func(p *Plan) error { return p.Found(7) }))
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

func (r *rig) failover() {
	r.term++
	r.leader, r.follower = r.follower, r.leader
	r.follower.StepDown()
	r.leader.TakeOver(r.term, r.now)
}

func (r *rig) lead() *Leader { return r.leader.Leader() }

func (r *rig) plan() *Plan {
	return r.lead().NewPlan(Now{r.now, uint64(time.Duration(r.now).Milliseconds())})
}

func (r *rig) apply(p *Plan, entry []byte) {
	r.t.Helper()
	r.must(r.leader.Apply(entry, r.term, r.now))
	r.must(r.follower.Apply(entry, r.term, r.now))
	p.Finish()
}

func (r *rig) propose(plan func(*Plan) error) error {
	r.t.Helper()
	p := r.plan()
	err := plan(p)
	r.apply(p, p.Entry())
	r.check()
	return err
}

func (r *rig) readPolicy(file map[string]uint64) {
	r.must(r.propose(func(p *Plan) error { return p.AdvanceFormat(replicated.QuotaFormat) }))
	r.must(r.propose(func(p *Plan) error { return p.ReadPolicy(file) }))
}

func (r *rig) open(tenant string) *actor { return r.openAs(&wire.OpenSessionRequest{Tenant: tenant}) }

func (r *rig) openAs(request *wire.OpenSessionRequest) *actor {
	m := &actor{}
	r.nonce++
	request.Nonce |= r.nonce
	r.must(r.propose(func(p *Plan) (err error) {
		m.Session, err = p.OpenSession(request)
		return err
	}))
	r.lastSession = m.Id
	return m
}

func (r *rig) mount(m *actor, name, host string, size uint64) {
	r.nonce++
	r.must(r.propose(func(p *Plan) error {
		return p.Mount(&wire.MountRequest{Session: m.Session, Segment: &wire.Segment{Region: r.nonce, Size: size, Address: name, Host: host}})
	}))
}

func (r *rig) change(m *actor, change *wire.Change) (outcome *wire.Outcome, err error) {
	m.sequence++
	change.Sequence, change.KnowsQuotas = m.sequence, !r.oldClients
	r.must((&wire.Request{Change: change}).Check())
	err = r.propose(func(p *Plan) (err error) {
		outcome, err = p.Change(m.Session, change, nil)
		return err
	})
	return outcome, err
}

func keys(names ...string) *wire.Keys {
	return wire.NewKeys(len(names), func(i int) string { return names[i] })
}

func grantsOf(outcome *wire.Outcome) (grants [][]wire.Replica) {
	var decoder wire.ObjectDecoder
	for r := wire.NewReader(outcome.Grants); r.More(); {
		grants = append(grants, decoder.Replicas(&r))
	}
	return grants
}

// copiesOf reports each order as carried out, from its first replica.
func copiesOf(outcome *wire.Outcome) (copies []*wire.Copy) {
	for i, order := range outcome.Orders {
		encoded := wire.NewReader(order.Object)
		o := new(wire.ObjectDecoder).Object(&encoded)
		copies = append(copies, &wire.Copy{Entry: order.Entry, Version: o.Version, Reservation: grantsOf(outcome)[i][0].ID})
		if len(o.Replicas) > 0 {
			copies[i].Source = o.Replicas[0].ID
		}
	}
	return copies
}

func (r *rig) attach(m *actor, id uint64) error {
	return r.propose(func(p *Plan) error {
		return p.AttachDisk(&wire.MountRequest{Session: m.Session, Segment: &wire.Segment{Region: id, Size: 1 << 20, Address: "disk"}})
	})
}

// poll returns a disk's work, and the report of a holder that has written all of it to file 1.
func (r *rig) poll(m *actor, check *wire.Records) (*wire.DiskWork, *wire.Records) {
	work, _ := r.lead().DiskWork(m.Session, &wire.DiskPoll{Check: check, TakesMoves: true}, r.now)
	written := &wire.Records{Keys: work.Keys}
	for encoded := wire.NewReader(work.Objects); encoded.More(); {
		o := new(wire.ObjectDecoder).Object(&encoded)
		written.Versions, written.Files = append(written.Versions, o.Version), append(written.Files, 1)
		written.Sources = append(written.Sources, append(o.Replicas, wire.Replica{})[0].ID)
	}
	return work, written
}

func commitOf(key string, replicas []wire.Replica) *wire.Commit {
	commit := &wire.Commit{Keys: keys(key), Counts: []uint32{uint32(len(replicas))}, WantedReplicas: uint32(len(replicas))}
	for _, replica := range replicas {
		commit.Reservations = append(commit.Reservations, replica.ID)
	}
	return commit
}

func (r *rig) lookUp(m *actor, key string, purpose wire.Lookup_Purpose) (o wire.Object, status wire.Status, err error) {
	found := &wire.Found{}
	tenant, err := r.leader.Tenant(m.Session)
	if err != nil || !r.lead().Lookup(tenant, &wire.Lookup{Keys: keys(key), Purpose: purpose}, found, r.now) {
		return o, wire.Status_STATUS_AGAIN, err
	}
	encoded := wire.NewReader(found.Objects)
	return new(wire.ObjectDecoder).Object(&encoded), wire.Status(found.Statuses[0]), nil
}

// pass lets time go by, with the leader's upkeep and a heartbeat from each member that is not silent.
func (r *rig) pass(d time.Duration, members []*actor) {
	for end := r.now.Add(d); r.now < end; {
		r.now = min(end, r.now.Add(TickInterval))
		for _, m := range members {
			if c, err := r.leader.liveSession(m.Session); err == nil && !m.silent {
				_, err := r.lead().Heartbeat(&wire.HeartbeatRequest{Session: m.Session, Roster: r.lead().notesOn(c).fencedRoster,
					StillWriting: r.lead().notesOn(c).stillWriting}, r.now)
				r.must(err)
			}
		}
		for more := true; more; {
			more = r.lead().Scan(r.now)
		}
		if r.lead().Tick(r.now) {
			r.must(r.propose(func(p *Plan) error {
				_, err := p.Upkeep()
				return err
			}))
		}
	}
}

// check holds the invariants: no two extents overlap, the accounts balance, and both members agree.
func (r *rig) check() {
	r.t.Helper()
	r.must(errors.Join(audit(r.leader), audit(r.follower)))
	if a, b := r.leader.Dump(), r.follower.Dump(); a != b {
		r.t.Fatalf("the leader has\n%s\nand the follower\n%s", a, b)
	}
}

func audit(s *State) error {
	cold := map[index.ID]bool{}
	for _, siding := range append(slices.Collect(maps.Values(s.ranking.sidings)), &s.ranking.siding) {
		var coldBytes uint64
		for _, list := range siding.cold.byHost {
			for _, item := range slices.Concat(list.sifted, list.items) {
				cold[item.id], coldBytes = true, coldBytes+item.size
			}
		}
		if coldBytes != siding.cold.bytes {
			return fmt.Errorf("%d bytes count as cold, want %d", siding.cold.bytes, coldBytes)
		}
	}
	for _, items := range s.ranking.heldBack {
		for _, item := range items {
			cold[item.id] = true
		}
	}
	for id := range s.objects.All() {
		if s.objects.Extra(id).ParkedAt == inColdList && !cold[id] {
			return fmt.Errorf("%q is cold and on no list", s.objects.Key(id))
		}
		if o := s.object(id); s.objects.Extra(id).Ranked != s.ranking.rankable(&o) {
			return fmt.Errorf("%q is ranked: %v", s.objects.Key(id), s.objects.Extra(id).Ranked)
		}
	}
	return s.Audit()
}

func finishSnapshot(sn *replicated.Snapshot, into *bytes.Buffer) *bytes.Buffer {
	defer sn.Release()
	for data, more := []byte(nil), true; more; {
		data, more = sn.Next()
		into.Write(data)
	}
	return into
}
