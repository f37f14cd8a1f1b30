package state

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// model drives random clients, and keeps what they were promised.
type model struct {
	*rig
	members  []*actor
	held     map[*actor][][]wire.Replica
	copies   map[*actor][]*wire.Copy
	written  map[*actor]*wire.Records
	windows  []window
	keeping  bool
	regions  []uint64
	snapshot *replicated.Snapshot
	taken    *bytes.Buffer
	wanted   string // the state when the snapshot began
	mirror   *mirror
}

// window is an extent that a reader trusts.
type window struct {
	wire.Extent
	until sys.Time
}

var someKey = rapid.SampledFrom(strings.Fields("a b c d e f g h i j k l"))

var someTenant = rapid.SampledFrom([]string{"", "", "other"})

func TestRandomHistoriesKeepTheInvariants(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		m := &model{rig: newRig(t), held: map[*actor][][]wire.Replica{}, copies: map[*actor][]*wire.Copy{},
			written: map[*actor]*wire.Records{}}
		if m.config.Quotas.AtQuota = rapid.SampledFrom([]string{"", "", Evict, Refuse, Borrow}).Draw(t, "quotas"); m.config.Quotas.On() {
			m.config.Quotas.HighWatermark = rapid.SampledFrom([]float64{0, 0, 0.5}).Draw(t, "tenants' watermark")
			m.rig = newRigWith(t, m.config)
			m.readPolicy(map[string]uint64{"": 1500, "other": 700})
		}
		m.leader.config.EvictionHighWatermark = rapid.SampledFrom([]float64{0, 0, 0.5}).Draw(t, "watermark")
		if m.keeping = rapid.Bool().Draw(t, "keeping"); m.keeping {
			m.keepSegments()
		}
		for range rapid.IntRange(2, 3).Draw(t, "founders") {
			m.join(t)
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": m.join, "leave": m.leave, "read": m.read, "wait": m.wait, "snapshot": m.stepSnapshot,
			"entry": m.entry, "entry again": m.entry, "entry once more": m.entry, "entry still": m.entry,
			"lose an entry": m.loseEntry, "drain": m.drain, "task": m.startTask, "attach": m.attachDisk,
			"hear": func(t *rapid.T) { m.hear(m.someone(t)) }, "freeze": m.freeze, "sum": m.sumSpace,
			"quota": m.setQuota, "subscriber": m.checkMirror,
		})
	})
}

func (m *model) someone(t *rapid.T) *actor { return rapid.SampledFrom(m.members).Draw(t, "member") }

// nameOf puts members 1 and 2 on one host, so that a history may have one host or several.
func nameOf(member int) string { return fmt.Sprintf("host%d:%d", (member+1)/2%3, member) }

func (m *model) join(t *rapid.T) {
	m.members = append(m.members, m.openAs(&wire.OpenSessionRequest{Name: nameOf(len(m.members) + 1), Tenant: someTenant.Draw(t, "tenant")}))
	if m.keeping && rapid.Bool().Draw(t, "kept") {
		if resumes := m.drawKept(t); resumes != 0 || len(m.leader.Segments()) < 3 {
			region, _ := m.mountKept(m.members[len(m.members)-1], nameOf(len(m.members)), 1024, resumes)
			m.regions = append(m.regions, region)
		}
	} else if len(m.leader.Segments()) < 3 {
		m.mount(m.members[len(m.members)-1], nameOf(len(m.members)), rapid.SampledFrom([]string{"x", "y"}).Draw(t, "host"), 1024)
	}
}

// drawKept returns 0, or one of the last regions that were kept.
func (m *model) drawKept(t *rapid.T) uint64 {
	return rapid.SampledFrom(append([]uint64{0}, m.regions[max(0, len(m.regions)-3):]...)).Draw(t, "resumes")
}

func (m *model) leave(t *rapid.T) {
	if who := m.someone(t); rapid.IntRange(0, 3).Draw(t, "how") == 0 {
		_ = m.propose(func(p *Plan) error { return p.CloseSession(who.Session) })
	} else {
		_, _ = m.lead().Heartbeat(&wire.HeartbeatRequest{Session: who.Session, Roster: m.leader.Counters().Roster}, m.now)
	}
}

func (m *model) setQuota(t *rapid.T) {
	_ = m.propose(func(p *Plan) error {
		return p.SetQuota(someTenant.Draw(t, "tenant"), rapid.SampledFrom([]uint64{2000, 600, 5000, 0}).Draw(t, "quota"))
	})
}

func (m *model) checkMirror(*rapid.T) {
	if m.mirror == nil || m.mirror.of != m.lead() {
		m.mirror = m.subscribe()
	}
	m.must(m.mirror.check())
}

func (m *model) drain(t *rapid.T) {
	name := nameOf(rapid.IntRange(1, 12).Draw(t, "segment"))
	if rapid.Bool().Draw(t, "disk") {
		m.lead().RetireDisks(name)
	} else {
		m.must(m.propose(func(p *Plan) error { return p.Drain(name) }))
	}
}

func (m *model) startTask(t *rapid.T) {
	m.nonce++
	request := &wire.StartTaskRequest{Id: fmt.Append(nil, m.nonce), Key: []byte(someKey.Draw(t, "key")),
		Targets: []string{nameOf(rapid.IntRange(1, 4).Draw(t, "target"))},
		Source:  rapid.SampledFrom([]string{"", nameOf(1), nameOf(2)}).Draw(t, "source")}
	_, _ = m.lead().StartTask("", request, Now{Time: m.now})
}

func (m *model) attachDisk(t *rapid.T) {
	_ = m.attach(m.someone(t), rapid.Uint64Range(1, 2).Draw(t, "disk"))
}

func (m *model) freeze(t *rapid.T) { m.someone(t).silent = rapid.IntRange(0, 3).Draw(t, "silent") == 0 }

// sumSpace compares the leader's running totals with a pass over the segments.
func (m *model) sumSpace(t *rapid.T) {
	avoid := rapid.SliceOfN(rapid.Uint32Range(1, 6), 0, 3).Draw(t, "avoid")
	var got, want [3]uint64
	got[0], got[1], got[2] = m.lead().openSpace(avoid)
	for _, seg := range m.leader.Segments() {
		if !seg.Draining() && !slices.Contains(avoid, seg.Id) {
			want[0] += seg.Size
		}
		if m.lead().open(seg, avoid) {
			want[1], want[2] = want[1]+seg.Size, want[2]+seg.Available()
		}
	}
	if got != want {
		t.Fatalf("the mounted, open and free bytes are %v, want %v", got, want)
	}
}

// planMembership adds a request about sessions, segments or disks to a plan that has others.
func (m *model) planMembership(t *rapid.T, p *Plan) (joined *actor) {
	who, name := m.someone(t), nameOf(rapid.IntRange(1, 4).Draw(t, "name"))
	described := &wire.Segment{Region: rapid.Uint64Range(1, 3).Draw(t, "region"), Size: 1024, Address: name}
	var err error
	switch rapid.IntRange(0, 5).Draw(t, "request") {
	case 0:
		m.nonce++
		joined = &actor{}
		if joined.Session, err = p.OpenSession(&wire.OpenSessionRequest{Nonce: m.nonce << 32, Name: name, Displace: true}); err != nil {
			joined = nil
		}
	case 1:
		request := &wire.MountRequest{Session: who.Session, Segment: described, Resumes: m.drawKept(t)}
		if request.Resumes != 0 {
			m.nonce++
			described.Region, m.regions = m.nonce, append(m.regions, m.nonce)
		}
		err = p.Mount(request)
	case 2:
		err = p.AttachDisk(&wire.MountRequest{Session: who.Session, Segment: described})
	case 3:
		err = p.Unmount(&wire.UnmountRequest{Session: who.Session, Region: described.Region, Drain: rapid.Bool().Draw(t, "drain")})
	case 4:
		err = p.Drain(name)
	case 5:
		err = p.CloseSession(who.Session)
	}
	if err != nil && !errors.Is(err, ErrNoSession) && !errors.Is(err, ErrNextPlan) {
		t.Fatal(err)
	}
	return joined
}

func (m *model) wait(t *rapid.T) {
	m.pass(rapid.SampledFrom([]time.Duration{time.Millisecond, 300 * time.Millisecond, 3 * time.Second, 11 * time.Second}).Draw(t, "d"), m.members)
}

func (m *model) read(t *rapid.T) {
	o, _, _ := m.lookUp(m.someone(t), someKey.Draw(t, "key"), wire.Lookup_PURPOSE_READ)
	for _, replica := range o.Replicas {
		for _, e := range replica.Extents {
			m.windows = append(m.windows, window{e, m.now.Add(MaxWindow)})
		}
	}
}

func (m *model) drawChange(t *rapid.T, who *actor) *wire.Change {
	who.sequence++
	change := &wire.Change{Lane: uint32(who.sequence % wire.MaxLanes), Sequence: who.sequence}
	for len(m.held[who]) > 0 && change.Commit == nil {
		replicas := m.held[who][0]
		if m.held[who] = m.held[who][1:]; rapid.IntRange(0, 7).Draw(t, "release") == 0 {
			change.Release = append(change.Release, commitOf("", replicas).Reservations...)
			continue
		}
		change.Commit = commitOf(someKey.Draw(t, "key"), replicas)
		pin := rapid.IntRange(0, 9).Draw(t, "pin")
		change.Commit.HardPin, change.Commit.SoftPin = pin == 9, pin == 8
		change.Commit.Replace = rapid.IntRange(0, 3).Draw(t, "replace") == 0
		change.Commit.Groups = keys(rapid.SampledFrom([]string{"", "", "g", "h"}).Draw(t, "group"))
	}
	// A holder reports what it was told to write some changes ago, and sometimes evicts it instead.
	if change.Spilled = m.written[who]; rapid.IntRange(0, 5).Draw(t, "unspill") == 0 {
		change.Spilled, change.Unspilled = nil, change.Spilled
	} else if work, written := m.poll(who, nil); work.Keys.Len() > 0 {
		m.written[who] = written
	}
	switch kind := rapid.IntRange(0, 14).Draw(t, "kind"); kind {
	case 14:
		change.Pin = &wire.Pin{Keys: keys(someKey.Draw(t, "key"), someKey.Draw(t, "key")), TermNs: rapid.Int64Range(0, 1).Draw(t, "term") * int64(time.Minute)}
	case 10, 11, 12, 13:
		change.Copied, change.Fetch, m.copies[who] = m.copies[who], true, nil
	case 9:
		change.Purge = &wire.Purge{Force: rapid.Bool().Draw(t, "force")}
	case 7, 8:
		change.Remove = &wire.Remove{Keys: keys(someKey.Draw(t, "key"), someKey.Draw(t, "key")), Force: kind == 7}
	default:
		size := rapid.SampledFrom([]uint64{256, 300, 64, 1, 700, 1500}).Draw(t, "size")
		change.Reserve = &wire.Reserve{Sizes: []uint64{size}, Replicas: rapid.Uint32Range(1, 3).Draw(t, "replicas")}
		if kind > 0 {
			change.Reserve.Keys = keys(someKey.Draw(t, "key"))
		}
	}
	return change
}

// entry plans several changes together, with lookups while the entry is in flight.
func (m *model) entry(t *rapid.T) {
	p, outcomes := m.plan(), map[*wire.Outcome]*actor{}
	var inOrder []*wire.Outcome
	var joined []*actor
	copying := false
	churn := rapid.IntRange(0, 3).Draw(t, "churn") == 3
	for range rapid.IntRange(1, 4).Draw(t, "changes") {
		for churn && rapid.Bool().Draw(t, "membership") {
			if one := m.planMembership(t, p); one != nil {
				joined = append(joined, one)
			}
		}
		who := m.someone(t)
		change := m.drawChange(t, who)
		copying = copying || change.Fetch
		outcome, err := p.Change(who.Session, change, nil)
		if err == nil {
			outcomes[outcome], inOrder = who, append(inOrder, outcome)
		} else if !errors.Is(err, ErrNoSession) {
			t.Fatal(err)
		}
	}
	entry := p.Entry()
	m.read(t)
	m.read(t)
	held := map[*tenant]uint64{}
	for _, t := range m.leader.Tenants() {
		held[t] = max(t.Held(), m.leader.quotaOf(t))
	}
	m.apply(p, entry)
	m.check()
	// Copies and returning segments are not held to a quota.
	if mode := m.config.Quotas.AtQuota; (mode == Evict || mode == Refuse) && m.lead().Enforcing() && !churn && !copying {
		for tenant, most := range held {
			if tenant.Held() > most {
				t.Fatalf("%q has grown to %d, past %d", tenant.Name(), tenant.Held(), most)
			}
		}
	}
	for _, one := range joined {
		m.members, m.lastSession = append(m.members, one), one.Id
	}
	for _, outcome := range inOrder {
		who, grants := outcomes[outcome], grantsOf(outcome)
		if m.copies[who] = append(m.copies[who], copiesOf(outcome)...); outcome.Orders == nil {
			m.held[who] = append(m.held[who], grants...)
		}
		for _, replicas := range grants {
			m.checkGrant(t, replicas)
		}
	}
}

func (m *model) checkGrant(t *rapid.T, replicas []wire.Replica) {
	usedBy := map[wire.SegmentID]uint64{}
	for _, replica := range replicas {
		for _, e := range replica.Extents {
			if other := usedBy[e.Segment]; other != 0 && other != replica.ID {
				t.Fatalf("two replicas share a segment: %v", replicas)
			}
			usedBy[e.Segment] = replica.ID
			if slices.ContainsFunc(m.windows, func(w window) bool {
				return m.now < w.until && w.Segment == e.Segment && w.Offset < e.Offset+e.Length && e.Offset < w.Offset+w.Length
			}) {
				t.Fatalf("%v was granted while a reader still trusts it", e)
			}
		}
	}
}

// loseEntry deposes the leader with an entry in flight, which the next term then meets.
func (m *model) loseEntry(t *rapid.T) {
	p, who := m.plan(), m.someone(t)
	_, _ = p.Change(who.Session, m.drawChange(t, who), nil)
	entry := p.Entry()
	p.Finish()
	m.failover()
	for _, s := range []*State{m.leader, m.follower} {
		if err := s.Apply(entry, m.term, m.now); !errors.Is(err, replicated.ErrVoid) {
			t.Fatalf("an entry of an earlier term gave %v", err)
		}
	}
	m.check()
}

// stepSnapshot begins a snapshot, or finishes one that entries have since gone past.
func (m *model) stepSnapshot(t *rapid.T) {
	if m.snapshot == nil {
		m.snapshot, m.taken, m.wanted = m.leader.Snapshot(), new(bytes.Buffer), m.leader.Dump()
		return
	}
	restored, err := Restore(m.config, finishSnapshot(m.snapshot, m.taken))
	m.must(err)
	m.must(audit(restored))
	if got := restored.Dump(); got != m.wanted {
		t.Fatalf("the snapshot has\n%s\nwant\n%s", got, m.wanted)
	}
	// The follower goes on from a snapshot, and must keep agreeing with the leader's replay.
	m.snapshot = nil
	m.follower, err = Restore(m.config, finishSnapshot(m.leader.Snapshot(), new(bytes.Buffer)))
	m.must(err)
}

// fill stores n values of one byte each, without the rig's checks.
func (r *rig) fill(m *actor, n int) {
	var grants [][]wire.Replica
	for i := 0; i < n || len(grants) > 0; {
		m.sequence++
		change := &wire.Change{Sequence: m.sequence, Commit: &wire.Commit{}, Reserve: &wire.Reserve{}}
		change.Commit.Keys = wire.NewKeys(len(grants), func(j int) string { return fmt.Sprint(i - len(grants) + j) })
		for _, replicas := range grants {
			change.Commit.Counts = append(change.Commit.Counts, 1)
			change.Commit.Reservations = append(change.Commit.Reservations, replicas[0].ID)
		}
		change.Reserve.Sizes = slices.Repeat([]uint64{1}, min(n-i, wire.MaxKeys))
		change.Reserve.Keys = wire.NewKeys(len(change.Reserve.Sizes), func(int) string { return "new" })
		p := r.plan()
		outcome, err := p.Change(m.Session, change, nil)
		r.must(err)
		r.apply(p, p.Entry())
		grants = grantsOf(outcome)
		i += len(grants)
	}
}

func TestLargeJobsGoInSteps(t *testing.T) {
	const n = 2 * planEffort
	r := newRig(t)
	m := r.open("")
	r.mount(m, "s", "", n)
	r.fill(m, n)
	snapshot, before := r.leader.Snapshot(), r.leader.Dump()
	first, more := snapshot.Next()
	first = slices.Clone(first)

	steps := 0
	for status := wire.Status_STATUS_AGAIN; status != wire.Status_STATUS_OK; steps++ {
		outcome, err := r.change(m, &wire.Change{Reserve: &wire.Reserve{Keys: keys("big"), Sizes: []uint64{n - 100}}})
		r.must(err)
		if status = wire.Status(outcome.Reserved[0]); status != wire.Status_STATUS_OK && status != wire.Status_STATUS_AGAIN {
			t.Fatalf("the put gave %v", status)
		}
	}
	if left := r.leader.Stats().Keys; steps < 2 || left != 100 || !more {
		t.Fatalf("eviction took %d steps and left %d keys; the snapshot had more steps: %v", steps, left, more)
	}

	written := finishSnapshot(snapshot, bytes.NewBuffer(first)).Bytes()
	for _, r.config.EvictionPolicy = range []string{eviction.Learned, eviction.LRU} {
		restored, err := Restore(r.config, bytes.NewReader(written))
		r.must(err)
		if restored.Dump() != before {
			t.Fatal("the snapshot shows changes made after it began")
		}
		if id, _ := restored.ranking.policy().Take(); string(restored.objects.Key(id)) != "\x000" {
			t.Fatalf("after a restore %q goes first under %s, not the oldest", restored.objects.Key(id), r.config.EvictionPolicy)
		}
	}
}

func TestUnknownVersionsAreRefusedByNumber(t *testing.T) {
	future := wire.AppendUints(nil, replicated.NewestFormat+1, 1, 0)
	_, restoreErr := Restore(Config{}, bytes.NewReader(future))
	for _, err := range []error{New(Config{}).Apply(future, 1, 1), restoreErr} {
		if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("version %d and this build reads version %d", replicated.NewestFormat+1, replicated.NewestFormat)) {
			t.Errorf("got %v", err)
		}
	}
}

func TestASnapshotCutShortIsRefused(t *testing.T) {
	r := newRig(t)
	m := r.open("")
	r.mount(m, "s", "", 64)
	r.fill(m, 3)
	whole := finishSnapshot(r.leader.Snapshot(), new(bytes.Buffer)).Bytes()
	for n := range len(whole) {
		if _, err := Restore(r.config, bytes.NewReader(whole[:n])); err == nil {
			t.Fatalf("restored from %d of %d bytes", n, len(whole))
		}
	}
}
