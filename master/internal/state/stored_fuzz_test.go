package state

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// checkServes holds that a member which has accepted some stored data can lead with it.
func checkServes(t *testing.T, s *State) {
	t.Helper()
	checkRestores(t, s)
	r := newRig(t)
	var err error
	r.leader, err = Restore(s.config, finishSnapshot(s.Snapshot(), new(bytes.Buffer)))
	r.must(err)
	r.follower = s
	r.failover()
	r.pass(MaxWindow, nil)
	r.nonce = rand.Uint64() // so that the session is a new one
	m := r.open("")
	r.mount(m, "new", "", 64)
	for _, change := range []*wire.Change{{Reserve: &wire.Reserve{Keys: keys("new"), Sizes: []uint64{200}}}, {Purge: &wire.Purge{Force: true}}} {
		_, err = r.change(m, change)
		r.must(err)
	}
	r.pass(MaxWindow, nil)
}

// FuzzEntry holds that an entry's operations are refused, or leave a sound state.
func FuzzEntry(f *testing.F) {
	for _, request := range laneSeeds(f) {
		s := busyPool(f)
		p := s.plan()
		s.serve(p, request, false)
		f.Add(p.Entry()[p.headerSize:])
	}
	s, described := busyPool(f), &wire.Segment{Id: 4, Region: 9, Size: 64, Address: "u"}
	var opening, closing, expiring replicated.Entry
	opening.Open(replicated.Identity{ID: 90})
	opening.Mount(s.leader.Session(2), described)
	closing.Drain(s.leader.Segment(1))
	closing.Unmount(s.leader.Segment(2))
	closing.End(s.leader.Session(3))
	closing.Attach(s.leader.Session(2), described)
	expiring.Thaw(1)
	expiring.End(s.leader.Session(1))
	expiring.Expire(s.leader.Disk(3))
	expiring.Found(1)
	for _, operations := range []replicated.Entry{opening, closing, expiring} {
		f.Add([]byte(operations))
	}
	f.Fuzz(func(t *testing.T, operations []byte) {
		s := busyPool(t)
		if s.leader.Apply(append(wire.AppendUints(nil, replicated.NewestFormat, s.term, s.leader.Counters().Applied), operations...), s.term, s.now) == nil {
			checkServes(t, s.leader)
		}
	})
}

// FuzzSnapshot holds that a snapshot is refused, or gives a sound state.
func FuzzSnapshot(f *testing.F) {
	s := busyPool(f)
	for _, line := range [][]string{{"stats"}, {"drain", "t"}, {"close", "client"}, {"close", "s"}} {
		s.run(line)
		f.Add(finishSnapshot(s.leader.Snapshot(), new(bytes.Buffer)).Bytes())
	}
	f.Fuzz(func(t *testing.T, snapshot []byte) {
		if restored, err := Restore(s.config, bytes.NewReader(snapshot)); err == nil {
			checkServes(t, restored)
		}
	})
}
