package state

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
)

// together plans n requests in as few entries as it can, without the rig's checks, and returns how many that took.
func (r *rig) together(n int, request func(p *Plan, i int) error) (entries int, err error) {
	for i := 0; i < n && err == nil; entries++ {
		p := r.plan()
		for ; i < n; i++ {
			if err = request(p, i); err != nil {
				break
			}
		}
		if r.apply(p, p.Entry()); errors.Is(err, ErrNextPlan) {
			err = nil
		}
	}
	return entries, err
}

// openCrowd and mountCrowd give each member a name of its own.
func (r *rig) openCrowd(n int) (crowd []*actor, entries int, err error) {
	entries, err = r.together(n, func(p *Plan, _ int) error {
		r.nonce++
		session, err := p.OpenSession(&wire.OpenSessionRequest{Nonce: r.nonce, Name: fmt.Sprint("host-", r.nonce/8, ":", r.nonce), Displace: true})
		if err == nil {
			crowd = append(crowd, &actor{Session: session})
		}
		return err
	})
	return crowd, entries, err
}

func (r *rig) mountCrowd(crowd []*actor, size uint64) (entries int, err error) {
	return r.together(len(crowd), func(p *Plan, i int) error {
		name := p.Session(crowd[i].Id).Identity().Name
		return p.Mount(&wire.MountRequest{Session: crowd[i].Session, Segment: &wire.Segment{Region: crowd[i].Id, Size: size, Address: name, Host: name}})
	})
}

func TestClientsAndSegmentsPastTheirLimitsAreRefusedByName(t *testing.T) {
	r := newRig(t)
	crowd, _, opened := r.openCrowd(wire.MaxSessions + 1)
	_, mounted := r.mountCrowd(crowd, 1)
	for want, err := range map[string]error{"32768 clients": opened, "16384 segments": mounted} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
	if sessions, segments := r.leader.SessionCount(), len(r.leader.Segments()); sessions != wire.MaxSessions || segments != wire.MaxSegments {
		t.Errorf("the cluster has %d clients and %d segments", sessions, segments)
	}
}
