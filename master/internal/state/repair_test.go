package state

import (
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
