package state

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

func (r *rig) joinCrowd(n int, size uint64) []*actor {
	crowd, _, opened := r.openCrowd(n)
	_, mounted := r.mountCrowd(crowd, size)
	r.must(errors.Join(opened, mounted))
	return crowd
}

func (r *rig) closeCrowd(crowd []*actor) (entries int) {
	entries, err := r.together(len(crowd), func(p *Plan, i int) error { return p.CloseSession(crowd[i].Session) })
	r.must(err)
	return entries
}

func TestACrowdJoinsAndLeavesInOneEntryForEachStep(t *testing.T) {
	r := newRig(t)
	crowd, opens, opened := r.openCrowd(1024)
	mounts, mounted := r.mountCrowd(crowd, 1024)
	r.must(errors.Join(opened, mounted))
	r.check()
	segments, closes := len(r.leader.Segments()), r.closeCrowd(crowd)
	if r.check(); opens != 1 || mounts != 1 || closes != 1 || segments != len(crowd) || r.leader.SessionCount() != 0 {
		t.Fatalf("%d entries opened, %d mounted and %d closed; there were %d segments", opens, mounts, closes, segments)
	}
}

func TestARequestThatIsRepeatedWithinOnePlanTakesEffectOnce(t *testing.T) {
	r := newRig(t)
	var sessions [2]*wire.Session
	_, err := r.together(2, func(p *Plan, i int) (err error) {
		sessions[i], err = p.OpenSession(&wire.OpenSessionRequest{Nonce: 5, Name: "a"})
		return err
	})
	r.must(err)
	described := &wire.MountRequest{Session: sessions[0], Segment: &wire.Segment{Region: 1, Size: 64, Address: "a"}}
	for _, request := range []func(*Plan, *wire.MountRequest) error{(*Plan).Mount, (*Plan).AttachDisk} {
		_, err = r.together(2, func(p *Plan, _ int) error { return request(p, described) })
		r.must(err)
	}
	if stats := r.leader.Stats(); sessions[0].Id != sessions[1].Id || len(stats.Segments) != 1 || len(stats.Disks) != 1 {
		t.Fatalf("the sessions are %v, with %v and %v", sessions, stats.Segments, stats.Disks)
	}
}

// The check is that the entry applies, and that both members then pass their audits.
func TestAnyTwoRequestsMayMeetInOnePlan(t *testing.T) {
	described := func(region uint64) *wire.Segment { return &wire.Segment{Region: region, Size: 1024, Address: "a"} }
	type request func(p *Plan, a, b *actor) error
	displace := func(nonce uint64) request {
		return func(p *Plan, _, _ *actor) error {
			_, err := p.OpenSession(&wire.OpenSessionRequest{Nonce: nonce << 32, Name: "a", Displace: true})
			return err
		}
	}
	reserve := func(p *Plan, m *actor) error {
		_, err := p.Change(m.Session, &wire.Change{Sequence: 1, Reserve: &wire.Reserve{Keys: keys("k"), Sizes: []uint64{64}}}, nil)
		return err
	}
	requests := []request{
		displace(1), displace(2),
		func(p *Plan, a, _ *actor) error { return p.CloseSession(a.Session) },
		func(p *Plan, a, _ *actor) error {
			return p.Mount(&wire.MountRequest{Session: a.Session, Segment: described(2)})
		},
		func(p *Plan, _, b *actor) error {
			return p.Mount(&wire.MountRequest{Session: b.Session, Segment: described(2)})
		},
		func(p *Plan, a, _ *actor) error {
			return p.AttachDisk(&wire.MountRequest{Session: a.Session, Segment: described(3)})
		},
		func(p *Plan, _, b *actor) error {
			return p.AttachDisk(&wire.MountRequest{Session: b.Session, Segment: described(3)})
		},
		func(p *Plan, a, _ *actor) error {
			return p.Unmount(&wire.UnmountRequest{Session: a.Session, Region: 1})
		},
		func(p *Plan, a, _ *actor) error {
			return p.Unmount(&wire.UnmountRequest{Session: a.Session, Region: 1, Drain: true})
		},
		func(p *Plan, _, _ *actor) error { return p.Drain("a") },
		func(p *Plan, a, _ *actor) error { return reserve(p, a) },
		func(p *Plan, _, b *actor) error { return reserve(p, b) },
	}
	for i, first := range requests {
		for j, second := range requests {
			t.Run(fmt.Sprint(i, "-", j), func(t *testing.T) {
				r := newRig(t)
				a, b := r.openAs(&wire.OpenSessionRequest{Name: "a"}), r.open("")
				r.must(r.propose(func(p *Plan) error { return p.Mount(&wire.MountRequest{Session: a.Session, Segment: described(1)}) }))
				_ = r.propose(func(p *Plan) error { r.must(first(p, a, b)); return second(p, a, b) })
				if stats := r.leader.Stats(); len(stats.Segments) > 2 || len(stats.Disks) > 1 || r.leader.Totals().Reserved > 64 && i == j {
					t.Fatalf("a request took effect twice: %v and %v", stats.Segments, stats.Disks)
				}
			})
		}
	}
}

func TestTheLeadersOwnWorkDoesNotJoinATail(t *testing.T) {
	r := newRig(t)
	m := r.open("")
	err := r.propose(func(p *Plan) error {
		r.must(p.CloseSession(m.Session))
		_, err := p.Upkeep()
		return err
	})
	if !errors.Is(err, ErrNextPlan) {
		t.Fatalf("got %v", err)
	}
}

func TestTheTailCountsTowardsAFullEntry(t *testing.T) {
	r := newRig(t)
	crowd, _, _ := r.openCrowd(4096)
	name := strings.Repeat("a", 200)
	entries, err := r.together(len(crowd), func(p *Plan, i int) error {
		return p.Mount(&wire.MountRequest{Session: crowd[i].Session, Segment: &wire.Segment{Region: crowd[i].Id, Size: 1, Address: name, Host: name}})
	})
	if r.must(err); entries < 2 {
		t.Fatalf("one entry took all the mounts")
	}
}

func TestDisksPastTheirLimitAreRefusedWithinOnePlan(t *testing.T) {
	r := newRig(t)
	crowd, _, _ := r.openCrowd(wire.MaxSegments + 1)
	if _, err := r.together(len(crowd), func(p *Plan, i int) error {
		return p.AttachDisk(&wire.MountRequest{Session: crowd[i].Session, Segment: &wire.Segment{Region: crowd[i].Id, Size: 1, Address: "d"}})
	}); err == nil {
		t.Fatal("no disk was refused")
	}
}

func TestADiskKeepsItsIDThroughARestoreAndLosesItOnExpiry(t *testing.T) {
	r := newRig(t)
	attach := func() wire.SegmentID {
		m := r.open("")
		r.must(r.attach(m, 9))
		id := r.leader.Session(m.Id).Disk().Id
		r.must(r.propose(func(p *Plan) error { return p.CloseSession(m.Session) }))
		return id
	}
	first := attach()
	r.restoreLeader()
	second := attach()
	r.pass(r.config.Offload.TTL+time.Second, nil)
	if third := attach(); second != first || third == first {
		t.Fatalf("the disk had the ids %d, %d and %d", first, second, third)
	}
}

func TestNothingIsKeptOfASessionThatHasEnded(t *testing.T) {
	r := newRig(t)
	m := r.open("")
	_, err := r.lead().Heartbeat(&wire.HeartbeatRequest{Session: m.Session, Report: &wire.Report{Sequence: 1}}, r.now)
	r.must(errors.Join(err, r.propose(func(p *Plan) error { return p.CloseSession(m.Session) })))
	if notes, reports := len(r.lead().clients), len(r.leader.lastReports); notes+reports > 0 {
		t.Fatalf("%d notes and %d reports are left", notes, reports)
	}
}

func TestSpaceThatAPlanFreesIsFoundByItsNextRequest(t *testing.T) {
	r := newRig(t)
	m := r.open("")
	r.mount(m, "a", "", 64)
	reserve := &wire.Reserve{Keys: keys("k"), Sizes: []uint64{64}}
	held, _ := r.change(m, &wire.Change{Reserve: reserve})
	_, _ = r.change(m, &wire.Change{Reserve: reserve}) // This notes that the segment has no room.
	p := r.plan()
	p.free(grantsOf(held)[0][0].Extents...)
	if !p.newPlacer(r.leader.Session(m.Id), reserve).fitFree(64) {
		t.Fatal("the space was not found")
	}
	if _, free := p.Space(); free != 0 {
		t.Fatalf("the plan counts %d bytes as free", free)
	}
}

// BenchmarkFleet times one request, planned and applied by two members, in a full pool.
func BenchmarkFleet(b *testing.B) {
	const size, perSegment = 64, 8
	for _, members := range []int{128, 8192} {
		r := newRig(b)
		crowd, puts := r.joinCrowd(members, size*perSegment), 0
		change := func(m *actor, change *wire.Change) *wire.Outcome {
			m.sequence++
			change.Sequence = m.sequence
			p := r.plan()
			outcome, err := p.Change(m.Session, change, nil)
			r.must(err)
			r.apply(p, p.Entry())
			return outcome
		}
		put := func() {
			puts++
			outcome := change(crowd[0], &wire.Change{Reserve: &wire.Reserve{Keys: keys("new"), Sizes: []uint64{size}}})
			change(crowd[0], &wire.Change{Commit: commitOf(fmt.Sprint(puts), grantsOf(outcome)[0])})
		}
		for range members * perSegment {
			put()
		}
		r.now = r.now.Add(MaxWindow)
		beat := &wire.HeartbeatRequest{Session: crowd[0].Session, Topology: r.leader.Counters().Topology, TakesNews: true}
		for _, row := range []struct {
			name string
			do   func()
		}{
			{"put", put},
			{"heartbeat", func() { _, _ = r.lead().Heartbeat(beat, r.now) }},
			{"tick", func() { r.lead().Tick(r.now) }},
			{"join and leave", func() { r.closeCrowd(r.joinCrowd(1, size*perSegment)) }},
		} {
			b.Run(fmt.Sprint(row.name, "/", members), func(b *testing.B) {
				for b.Loop() {
					row.do()
				}
			})
		}
	}
}
