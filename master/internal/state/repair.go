package state

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/master/internal/index"
)

const (
	// maxJobs bounds the copies that wait for one holder.
	maxJobs = 4096
	// A pass that achieved nothing is repeated after a pause, which grows with
	// the index so that scanning stays a small share of the leader's time.
	minPassPause = time.Second
	pausePerKey  = 5 * time.Microsecond
	maxPassPause = 2 * time.Minute
)

// repair is the leader's search for objects that have too few replicas, or are
// about to because a holder drains. It goes in passes over the index. Each hands
// jobs to the holders that are to receive copies, and is judged when those are done.
// While a holder drains, passes serve that alone.
type repair struct {
	next     index.ID // None between passes
	topology uint64   // that the pass began under
	draining bool     // whether any segment was, then
	judged   bool
	assigned bool // the pass handed out a job
	copied   bool // one of them succeeded
	// unsure is set if a holder was silent during the pass. It may be back with room, or else it expires.
	unsure bool

	again   bool
	againAt clock.Time
	pause   time.Duration
	// settled is the latest topology under which no more could be done.
	settled    uint64
	nextInRing int
}

// job is an object to copy, if the entry still has that version.
type job struct {
	id      index.ID
	version uint64
	size    uint64
}

// Scan does one bounded step of the search, and reports whether the next is due at once.
func (s *State) Scan(now clock.Time) (more bool) {
	r := &s.repair
	if r.topology != s.topology {
		s.startPass()
	}
	r.unsure = r.unsure || slices.ContainsFunc(s.ring, func(seg *segment) bool { return !seg.draining && !seg.reachable(nil) })
	if r.next == index.None {
		if slices.ContainsFunc(s.ring, (*segment).copying) {
			return false
		}
		if !r.judged {
			s.judgePass(now)
		}
		if !r.again || now < r.againAt {
			return false
		}
		s.startPass()
	}
	for stop := min(s.objects.End(), r.next+planEffort); r.next < stop; r.next++ {
		if s.objects.InUse(r.next) && !s.assign(r.next) {
			return false
		}
	}
	if r.next == s.objects.End() {
		r.next = index.None
	}
	return true
}

func (seg *segment) copying() bool {
	return seg.reachable(nil) && (len(seg.jobs) > 0 || seg.holder.copying)
}

func (s *State) startPass() {
	r := &s.repair
	*r = repair{next: 1, topology: s.topology, pause: r.pause, settled: r.settled, nextInRing: r.nextInRing}
	for _, seg := range s.ring {
		seg.jobs, seg.jobBytes, seg.spillingSince = nil, 0, 0
		r.draining = r.draining || seg.draining
	}
}

func (s *State) judgePass(now clock.Time) {
	r := &s.repair
	r.judged, r.again = true, r.again || r.assigned
	if r.assigned && r.copied {
		r.pause, r.againAt = 0, now
		return
	}
	if r.draining && r.unsure {
		r.again, r.againAt = true, now.Add(minPassPause)
		return
	}
	r.settled = r.topology
	if !r.assigned {
		r.pause = 0
	}
	r.pause = min(maxPassPause, max(2*r.pause, minPassPause+time.Duration(s.objects.Len())*pausePerKey))
	r.againAt = now.Add(r.pause)
}

// staying lists the segments of the replicas that are not about to go, and counts those replicas.
func (s *State) staying(o *object.Object) (segments []*segment, replicas int) {
	for _, replica := range o.Replicas {
		if !s.leaving(replica) {
			replicas++
			for _, e := range replica.Extents {
				segments = append(segments, s.segments[e.Segment])
			}
		}
	}
	return segments, replicas
}

// leaving reports whether a replica is lost, or will be when a drain ends.
func (s *State) leaving(r object.Replica) bool {
	return slices.ContainsFunc(r.Extents, func(e object.Extent) bool {
		seg := s.segments[e.Segment]
		return seg == nil || seg.draining
	})
}

// mayEvictFor says whether a copy of o may make room. A drain moves values only
// into free space, lest it push out others that are worth as much; pinned ones are worth more.
func (s *State) mayEvictFor(o *object.Object) bool {
	return o.HardPin || o.SoftPinEnd != 0 || !slices.ContainsFunc(o.Replicas, s.leaving)
}

// assign gives a holder the job of copying an object, if that needs one and one
// can take it. It reports false if the job must wait for the holder to catch up.
func (s *State) assign(id index.ID) bool {
	r := &s.repair
	o, _ := s.standing(id)
	if len(o.Replicas) == 0 || !r.draining && len(o.Replicas) >= int(o.Wanted) {
		return true
	}
	taken, staying := s.staying(&o)
	if staying >= int(o.Wanted) || r.draining && staying == len(o.Replicas) {
		return true
	}
	target := s.targetFor(o.Size(), taken, s.mayEvictFor(&o))
	if target == nil {
		return true
	}
	if len(target.jobs) == maxJobs {
		return false
	}
	target.jobs, target.jobBytes, r.assigned = append(target.jobs, job{id, o.Version, o.Size()}), target.jobBytes+o.Size(), true
	return true
}

// targetFor goes round the segments, preferring another host, and then free space.
func (s *State) targetFor(size uint64, taken []*segment, mayEvict bool) (best *segment) {
	const otherHost, hasRoom = 2, 1
	bestScore := -1
	s.repair.nextInRing++
	for i := 0; i < len(s.ring) && bestScore < otherHost+hasRoom; i++ {
		seg, score := s.ring[(s.repair.nextInRing+i)%len(s.ring)], 0
		if seg.space.Available() >= seg.jobBytes+size {
			score = hasRoom
		}
		if !seg.open(nil) || seg.Size < size || slices.Contains(taken, seg) || score == 0 && !mayEvict {
			continue
		}
		if !slices.ContainsFunc(taken, func(other *segment) bool { return other.Host == seg.Host }) {
			score += otherHost
		}
		if score > bestScore {
			best, bestScore = seg, score
		}
	}
	return best
}

// drained reports whether all that can be moved off a draining segment has been.
func (s *State) drained(seg *segment) bool {
	return seg.draining && s.repair.settled >= seg.drainingSince
}
