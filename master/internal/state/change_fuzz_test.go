package state

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/wire"
)

// busyPool has some of everything that a request can name. Its sessions are 1 to 3, and the first has the disk.
func busyPool(t failer) *script {
	s := newScript(t)
	for _, line := range [][]string{
		{"mount", "s", "256"}, {"mount", "t", "256"}, {"attach", "s"}, {"wait", "600ms"}, {"poll", "s"},
		{"put", "a", "64", "prefer=s", "group=g"}, {"put", "b", "64", "prefer=s"}, {"poll", "s"}, {"spilled", "s"},
		{"put", "c", "64", "replicas=2", "group=g"}, {"put", "d", "64", "pin=soft"}, {"put", "e", "32", "pin=hard"},
		{"remove", "b", "on=s"}, {"copy", "1", "a", "t"}, {"reserve", "f", "16", "replicas=2"}, {"reserve", "g", "8", "claim=yes"},
	} {
		s.run(line)
	}
	return s
}

// laneSeeds are requests that take effect in busyPool.
func laneSeeds(t failer) (seeds [][]byte) {
	s := busyPool(t)
	_, written := s.poll(s.member("s"), nil)
	add := func(by string, request *wire.Request) {
		if request.Session = s.member(by).Session; request.Change != nil {
			request.Change.Sequence = 100 + uint64(len(seeds))
			request.Change.Lane = uint32(len(seeds) % wire.MaxLanes)
		}
		encoded, err := proto.Marshal(request)
		s.must(err)
		seeds = append(seeds, encoded)
	}
	replace := commitOf("c", s.held["f"])
	replace.Replace, replace.SoftPin, replace.Groups, replace.Checksums = true, true, keys("h"), []uint32{1}
	for _, change := range []*wire.Change{
		{Commit: commitOf("g", s.held["g"]), Reserve: &wire.Reserve{Sizes: []uint64{1}}},
		{Commit: replace, Release: []uint64{s.held["g"][0].ID}},
		{Reserve: &wire.Reserve{Keys: keys("x", "y"), Sizes: []uint64{100, 200}, Replicas: 2, Preferred: []string{"t"}, Claim: true}},
		{Reserve: &wire.Reserve{Keys: keys("a"), Sizes: []uint64{200}, Replace: true, Avoid: []uint32{2}, SpillWaitNs: int64(time.Hour)}},
		{Remove: &wire.Remove{Keys: keys("b", "c"), Force: true, Own: true, Segment: "t"}},
		{Purge: &wire.Purge{Pattern: "^[b-d]+$", Cursor: &wire.Cursor{Term: 1, Next: 2}}},
		{Discard: &wire.Discard{Key: []byte("b"), Version: s.held["b"][0].ID}},
	} {
		add("client", &wire.Request{Change: change})
	}
	add("s", &wire.Request{Change: &wire.Change{Spilled: written}})
	add("s", &wire.Request{Change: &wire.Change{Unspilled: s.written["s"]}})
	add("s", &wire.Request{DiskPoll: &wire.DiskPoll{Check: s.written["s"]}})
	add("t", &wire.Request{Change: &wire.Change{Fetch: true}})
	s.run([]string{"fetch", "t"})
	add("t", &wire.Request{Change: &wire.Change{Copied: s.copies["t"], Fetch: true}})
	add("client", &wire.Request{Lookup: &wire.Lookup{Keys: keys("a", "b", "b", "g", "z"), Avoid: []uint32{2}}})
	add("client", &wire.Request{List: &wire.List{Prefix: []byte("a")}})
	return seeds
}

// serve handles a lane's request as the service does, and joins a change to p.
func (r *rig) serve(p *Plan, encoded []byte, inFlight bool) {
	request := &wire.Request{}
	if proto.Unmarshal(encoded, request) != nil || request.Check() != nil {
		return
	}
	switch isChange := request.Lookup == nil && request.List == nil && request.DiskPoll == nil; {
	case isChange == inFlight:
	case request.Lookup != nil:
		found := &wire.Found{}
		if r.lead().Lookup("", request.Lookup, found, r.now) && len(found.Statuses) != request.Lookup.Keys.Len() {
			r.t.Fatalf("%v was answered with %v", request, found)
		}
	case request.List != nil:
		r.must(r.lead().List("", request.List).Check())
	case request.DiskPoll != nil:
		work, _ := r.lead().DiskWork(request.Session, request.DiskPoll, r.now)
		r.must(work.Check())
	case request.Change != nil:
		before := len(p.entry)
		_, err := p.Change(request.Session, request.Change, nil)
		known := errors.Is(err, ErrInvalid) || errors.Is(err, ErrNoSession) || errors.Is(err, ErrNextPlan)
		if err != nil && (!known || len(p.entry) != before) {
			r.t.Fatalf("%v was refused with %v, and added %d bytes to the entry", request, err, len(p.entry)-before)
		}
	}
}

// FuzzRequests holds that whatever passes Check gives entries that apply, alike on both members.
// The bits of script say what happens after each request.
func FuzzRequests(f *testing.F) {
	const shareEntry, wait, failover, bitsEach = 1, 2, 4, 3
	seeds := laneSeeds(f)
	for i := range seeds {
		next := slices.Concat(seeds[i:], seeds)
		f.Add(next[0], next[1], next[2], uint16(0))
		f.Add(next[0], next[3], next[5], uint16(0o711))
	}
	f.Fuzz(func(t *testing.T, first, second, third []byte, script uint16) {
		s, requests := busyPool(t), [][]byte{first, second, third}
		members := []*actor{s.member("s"), s.member("t"), s.member("client")}
		for len(requests) > 0 {
			p, n := s.plan(), 1
			for ; n < len(requests) && script&shareEntry != 0; n++ {
				script >>= bitsEach
			}
			for _, request := range requests[:n] {
				s.serve(p, request, false)
			}
			entry := p.Entry()
			for _, request := range requests[:n] {
				s.serve(p, request, true)
			}
			s.apply(p, entry)
			if s.check(); script&failover != 0 {
				s.failover()
			}
			if script&wait != 0 {
				s.pass(MaxWindow, members)
			}
			requests, script = requests[n:], script>>bitsEach
		}
		checkRestores(t, s.leader)
	})
}

// checkRestores holds that a state is sound, and comes back the same from its snapshot.
func checkRestores(t *testing.T, s *State) {
	t.Helper()
	restored, err := Restore(s.config, finishSnapshot(s.Snapshot(), new(bytes.Buffer)))
	if err = errors.Join(err, audit(s)); err != nil {
		t.Fatal(err)
	}
	if got, want := restored.Dump(), s.Dump(); got != want {
		t.Fatalf("the snapshot has\n%s\nwant\n%s", got, want)
	}
}
