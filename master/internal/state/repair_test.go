package state

import (
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestSegmentsThatJoinDoNotRestartADrain(t *testing.T) {
	const steps = 2
	r := newRig(t)
	m := r.open("")
	r.mount(m, "full", "", steps*planEffort)
	r.fill(m, steps*planEffort)
	// These entries skip the rig's audit, which would read all those keys each time.
	log := func(plan func(*Plan) error) {
		p := r.plan()
		r.must(plan(p))
		r.apply(p, p.Entry())
	}
	join := func(name string) {
		r.nonce++
		log(func(p *Plan) error {
			return p.Mount(&wire.MountRequest{Session: m.Session, Segment: &wire.Segment{Region: r.nonce, Size: 1, Address: name}})
		})
	}
	join("leaving")
	log(func(p *Plan) error { return p.Drain("leaving") })
	for scans := 0; !r.lead().drained(r.leader.Segment(2)); scans++ {
		if scans > steps+1 {
			t.Fatalf("a pass of %d steps has not ended after %d", steps, scans)
		}
		r.lead().Scan(r.now)
		join("joining")
	}
}

// A pass that runs while an entry is on its way does not see what the entry changes.
func TestRepairIsNotMissedByAPassDuringTheEntry(t *testing.T) {
	s := newScript(t)
	for _, command := range []string{"mount near 128", "mount far 256", "put a 64 replicas=2", "wait 3s"} {
		s.run(strings.Fields(command))
	}
	o, _, err := s.lookUp(s.caller(), "a", wire.Lookup_PURPOSE_DESCRIBE)
	s.must(err)
	s.must(s.propose(func(p *Plan) error {
		s.caller().sequence++
		_, err := p.Change(s.caller().Session, &wire.Change{Sequence: s.caller().sequence, Discard: &wire.Discard{Key: []byte("a"), Replica: o.Replicas[0].ID}}, nil)
		for s.lead().Scan(s.now) {
		}
		return err
	}))
	s.run([]string{"wait", "3s"})
	if got := s.run([]string{"fetch", "near"}) + s.run([]string{"fetch", "far"}); got == "nothingnothing" {
		t.Fatal("the replica is not restored")
	}
}
