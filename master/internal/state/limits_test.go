package state

import (
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/pb"
)

func TestClientsAndSegmentsPastTheirLimitsAreRefusedByName(t *testing.T) {
	r := newRig(t)
	m := r.open("")
	r.mount(m, "a", "a", 1<<20)
	// Entries for that many would take minutes, and only their number counts.
	s := r.leader
	s.ring = slices.Repeat(s.ring, pb.MaxSegments)
	for id := m.Id; len(s.sessions) < pb.MaxSessions; id++ {
		s.sessions[id] = s.sessions[m.Id]
	}
	_, opened := r.plan().OpenSession(&pb.OpenSessionRequest{Nonce: 99})
	mounted := r.plan().Mount(&pb.MountRequest{Session: m.Session, Segment: &pb.Segment{Region: 99, Size: 1, Address: "b"}})
	for want, err := range map[string]error{"32768 clients": opened, "16384 segments": mounted} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}
