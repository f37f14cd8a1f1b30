package state

import (
	"fmt"
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

func (r *rig) beat(request *wire.HeartbeatRequest) {
	r.t.Helper()
	_, err := r.lead().Heartbeat(request, r.now)
	r.must(err)
}

func TestARepeatedReportCountsOnceAlsoAfterATakeover(t *testing.T) {
	r := newRig(t)
	m := r.open("")
	request := &wire.HeartbeatRequest{Session: m.Session, Report: &wire.Report{Sequence: 1, Hits: 5}}
	r.beat(request)
	r.leader.TakeOver(r.term, r.now)
	r.beat(request)
	if hits := r.leader.Stats().Clients.Hits; hits != 5 {
		t.Fatalf("%d hits were counted, want 5", hits)
	}
	r.must(r.propose(func(p *Plan) error { return p.CloseSession(m.Session) }))
	r.pass(TickInterval, nil)
	if len(r.leader.lastReports) != 0 {
		t.Fatal("the report of a session that has ended is still remembered")
	}
}

func TestOnlyClientsThatWereHeardCountUnderAVersion(t *testing.T) {
	r := newRig(t)
	for i := range maxVersions {
		r.beat(&wire.HeartbeatRequest{Session: r.open("").Session, Version: fmt.Sprint(i)})
	}
	for range 200 { // Sessions are counted in no order, so some of these come last.
		r.open("")
	}
	if versions := r.leader.Stats().Versions; len(versions) != maxVersions {
		t.Fatalf("got %v", versions)
	}
}
