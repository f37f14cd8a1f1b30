package state

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/mooncake/mooncake/allocator"
	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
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
	now              clock.Time
	nonce            uint64
}

type member struct {
	*pb.Session
	sequence uint64
	silent   bool
}

func newRig(t failer) *rig {
	config := Config{LeaseTTL: 10 * time.Second, ClientTTL: 10 * time.Second, SoftPinTTL: time.Minute,
		MaxSoftPinTTL: time.Hour, EvictSoftPinned: true, RepairRate: 128,
		Offload: Offload{Wait: time.Second, TTL: time.Minute, PromoteAfter: 2}}
	r := &rig{t: t, config: config, leader: New(config), follower: New(config), now: clock.Time(time.Hour)}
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
	r.leader.TakeOver(r.now)
}

func (r *rig) plan() *Plan {
	return r.leader.NewPlan(r.term, Now{r.now, uint64(time.Duration(r.now).Milliseconds())})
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

func (r *rig) open(tenant string) *member {
	m := &member{}
	r.nonce++
	r.must(r.propose(func(p *Plan) (err error) {
		m.Session, err = p.OpenSession(&pb.OpenSessionRequest{Nonce: r.nonce, Tenant: tenant})
		return err
	}))
	return m
}

func (r *rig) mount(m *member, name, host string, size uint64) {
	r.nonce++
	r.must(r.propose(func(p *Plan) error {
		return p.Mount(&pb.MountRequest{Session: m.Session, Segment: &pb.Segment{Region: r.nonce, Size: size, Address: name, Host: host}})
	}))
}

func (r *rig) change(m *member, change *pb.Change) (outcome *pb.Outcome, err error) {
	m.sequence++
	change.Sequence = m.sequence
	r.must((&pb.Request{Change: change}).Check())
	err = r.propose(func(p *Plan) (err error) {
		outcome, err = p.Change(m.Session, change)
		return err
	})
	return outcome, err
}

func keys(names ...string) *pb.Keys {
	return pb.NewKeys(len(names), func(i int) string { return names[i] })
}

func grantsOf(outcome *pb.Outcome) (grants [][]object.Replica) {
	var decoder object.Decoder
	for r := codec.NewReader(outcome.Grants); r.More(); {
		grants = append(grants, decoder.Replicas(&r))
	}
	return grants
}

// copiesOf reports each order as carried out, from its first replica.
func copiesOf(outcome *pb.Outcome) (copies []*pb.Copy) {
	for i, order := range outcome.Orders {
		encoded := codec.NewReader(order.Object)
		o := new(object.Decoder).Object(&encoded)
		copies = append(copies, &pb.Copy{Entry: order.Entry, Version: o.Version, Reservation: grantsOf(outcome)[i][0].ID})
		if len(o.Replicas) > 0 {
			copies[i].Source = o.Replicas[0].ID
		}
	}
	return copies
}

func (r *rig) attach(m *member, id uint64) error {
	return r.propose(func(p *Plan) error {
		return p.AttachDisk(&pb.MountRequest{Session: m.Session, Segment: &pb.Segment{Region: id, Size: 1 << 20, Address: "disk"}})
	})
}

// poll returns a disk's work, and the report of a holder that has written all of it to file 1.
func (r *rig) poll(m *member, check *pb.Records) (*pb.DiskWork, *pb.Records) {
	work, _ := r.leader.DiskWork(m.Session, &pb.DiskPoll{Check: check}, r.term, r.now)
	written := &pb.Records{Keys: work.Keys}
	for encoded := codec.NewReader(work.Objects); encoded.More(); {
		o := new(object.Decoder).Object(&encoded)
		written.Versions, written.Files = append(written.Versions, o.Version), append(written.Files, 1)
		written.Sources = append(written.Sources, o.Replicas[0].ID)
	}
	return work, written
}

func commitOf(key string, replicas []object.Replica) *pb.Commit {
	commit := &pb.Commit{Keys: keys(key), Counts: []uint32{uint32(len(replicas))}, WantedReplicas: uint32(len(replicas))}
	for _, replica := range replicas {
		commit.Reservations = append(commit.Reservations, replica.ID)
	}
	return commit
}

func (r *rig) lookUp(m *member, key string, purpose pb.Lookup_Purpose) (o object.Object, status pb.Status, err error) {
	found := &pb.Found{}
	tenant, err := r.leader.Tenant(m.Session)
	if err != nil || !r.leader.Lookup(tenant, &pb.Lookup{Keys: keys(key), Purpose: purpose}, found, r.now) {
		return o, pb.Status_STATUS_AGAIN, err
	}
	encoded := codec.NewReader(found.Objects)
	return new(object.Decoder).Object(&encoded), pb.Status(found.Statuses[0]), nil
}

// pass lets time go by, with the leader's upkeep and a heartbeat from each member that is not silent.
func (r *rig) pass(d time.Duration, members []*member) {
	for end := r.now.Add(d); r.now < end; {
		r.now = min(end, r.now.Add(TickInterval))
		for _, m := range members {
			if c, err := r.leader.liveSession(m.Session); err == nil && !m.silent {
				_, err := r.leader.Heartbeat(&pb.HeartbeatRequest{Session: m.Session, Roster: c.fencedRoster, StillWriting: c.stillWriting})
				r.must(err)
			}
		}
		for more := true; more; {
			more = r.leader.Scan(r.now)
		}
		if r.leader.Tick(r.now) {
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
	if a, b := dump(r.leader), dump(r.follower); a != b {
		r.t.Fatalf("the leader has\n%s\nand the follower\n%s", a, b)
	}
}

func audit(s *State) error {
	used := map[object.SegmentID][]allocator.Range{}
	use := func(extents ...object.Extent) {
		for _, e := range extents {
			used[e.Segment] = append(used[e.Segment], rangeOf(e))
		}
	}
	var sums State
	census := newCensus()
	census.pinsFrom = s.census.pinsFrom
	for _, c := range s.sessions {
		for res := range c.reservations.all() {
			use(res.Extents...)
			sums.count(c, res, res.Size())
		}
	}
	if sums.reserved != s.reserved || sums.stashed != s.stashed || sums.setAside != s.setAside {
		return fmt.Errorf("the totals of reservations are %d, %d, %d, want %d, %d, %d",
			s.reserved, s.stashed, s.setAside, sums.reserved, sums.stashed, sums.setAside)
	}
	for _, c := range s.cooling {
		use(c.Extent)
	}
	for id := index.ID(1); id < s.objects.End(); id++ {
		if !s.objects.InUse(id) {
			continue
		}
		o := s.object(id)
		census.count(&o, 1)
		if home := s.objects.Extra(id).home; home != homeOf(&o) {
			return fmt.Errorf("%q has the home %d, want %d", s.objects.Key(id), home, homeOf(&o))
		}
		if s.objects.Extra(id).ranked != rankable(&o) {
			return fmt.Errorf("%q is ranked: %v", s.objects.Key(id), !rankable(&o))
		}
		for _, replica := range o.Replicas {
			use(replica.Extents...)
		}
	}
	if !reflect.DeepEqual(census, s.census) {
		return fmt.Errorf("the census is %v, want %v", s.census, census)
	}
	for _, seg := range s.ring {
		want, err := allocator.Rebuild(seg.Size, used[seg.Id])
		if err != nil {
			return err
		}
		if want.Available() != seg.space.Available() {
			return fmt.Errorf("segment %d has %d bytes free, want %d", seg.Id, seg.space.Available(), want.Available())
		}
	}
	return nil
}

// dump prints the replicated state.
func dump(s *State) string {
	var lines []string
	for id := index.ID(1); id < s.objects.End(); id++ {
		if s.objects.InUse(id) {
			lines = append(lines, fmt.Sprintf("%q %x", s.objects.Key(id), s.objects.Value(id)))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%x\n%s", s.appendTables(nil), strings.Join(lines, "\n"))
}

func finishSnapshot(sn *Snapshot, into *bytes.Buffer) *bytes.Buffer {
	defer sn.Release()
	for data, more := []byte(nil), true; more; {
		data, more = sn.Next()
		into.Write(data)
	}
	return into
}
