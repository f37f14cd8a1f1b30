package state

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/pb"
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
	for _, change := range []*pb.Change{{Reserve: &pb.Reserve{Keys: keys("new"), Sizes: []uint64{200}}}, {Purge: &pb.Purge{Force: true}}} {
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
	described := &pb.Segment{Id: 4, Region: 9, Size: 64, Address: "u"}
	f.Add(appendSegment(codec.AppendUints(appendSession([]byte{opOpen}, &session{id: 90}), opMount, 90), described))
	f.Add(appendSegment([]byte{opDrain, 1, opUnmount, 2, opEnd, 3, opAttach, 2}, described))
	f.Add([]byte{opThaw, 1, opEnd, 1, opExpire, 3, opFound, 1})
	f.Fuzz(func(t *testing.T, operations []byte) {
		s := busyPool(t)
		if s.leader.Apply(append(codec.AppendUints(nil, Format, s.term, s.leader.entries), operations...), s.term, s.now) == nil {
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
