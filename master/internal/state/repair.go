package state

import (
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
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

// repair is the leader's search for objects that have too few replicas, or soon will because a holder drains.
// It makes passes over the index. Each pass hands jobs to the holders that are to receive copies, and once
// those are done, judgePass decides whether another pass is needed. While a holder drains, a pass only looks
// for that holder's values; see drain.go.
type repair struct {
	next     index.ID // None between passes
	topology uint64   // the version of the topology when the pass began
	draining bool     // whether any segment was draining then
	judged   bool     // judgePass has run for this pass
	assigned bool     // the pass handed out a job
	copied   bool     // one of them succeeded
	// unsure is set if a holder was silent during the pass. A drain then does not give up yet: the holder will
	// either come back, perhaps with room, or expire.
	unsure bool

	// Another pass is wanted, and is to begin at againAt, a pause after the last.
	again   bool
	againAt sys.Time
	pause   time.Duration
	// settled is the latest version of the topology under which a pass found nothing more that it could do.
	settled    uint64
	nextInRing int

	// These are for a drain. It has made retries passes before this one, of which the last fruitless moved nothing.
	movers             movers
	retries, fruitless uint64
}

// copyWork is the copies that wait to be made into one segment.
type copyWork struct {
	jobs       []job   // of repair and drain
	jobBytes   uint64  // of the jobs and the promotions
	steps      []*step // of tasks
	promotions []job   // from disk
	// spillingSince is when the next job began to wait for victims to reach a disk, or 0.
	spillingSince sys.Time
}

func (l *Leader) copiesTo(seg *segment) *copyWork { return obtain(l.copies, seg.Id) }

// job is an object to copy. It is void if the index entry no longer has that version.
type job struct {
	id       index.ID
	version  uint64
	size     uint64
	freeOnly bool // the copy may evict nothing
}

// Scan does one bounded step of each pass over the objects, and reports whether the next is due at once.
func (l *Leader) Scan(now sys.Time) (more bool) {
	more = l.stepReview()
	more = l.stepRetirements(now) || more
	return l.stepRepair(now) || more
}

func (l *Leader) stepRepair(now sys.Time) (more bool) {
	r := &l.repair
	// A pass goes on through changes of the topology, or steady churn would keep it from ever ending.
	// Only a drain cannot wait for one that looks for something else.
	if r.topology == 0 || !r.draining && l.AnyDraining() {
		l.startPass()
	}
	mounted, size, _ := l.openSpace(nil)
	r.unsure = r.unsure || size < mounted
	if r.next == index.None && len(r.movers) > 0 {
		return l.assignMovers()
	}
	if r.next == index.None {
		for id, work := range l.copies {
			if seg := l.Segment(id); seg != nil && l.repairing(seg, work) {
				return false
			}
		}
		if !r.judged {
			l.judgePass(now)
		}
		if r.topology == l.Counters().Topology && (!r.again || now < r.againAt) {
			return false
		}
		l.startPass()
	}
	for stop := min(l.objects.End(), r.next+planEffort); r.next < stop; r.next++ {
		switch {
		case !l.objects.InUse(r.next):
		case r.draining:
			l.listMover(r.next, now)
		case !l.assign(r.next):
			return false
		}
	}
	if r.next == l.objects.End() {
		r.next = index.None
	}
	return true
}

// repairing reports whether a segment has jobs that wait, or that its holder is doing.
func (l *Leader) repairing(seg *segment, work *copyWork) bool {
	return l.reachable(seg, nil) && (len(work.jobs) > 0 || l.notesOn(seg.Holder()).copying)
}

func (l *Leader) startPass() {
	r := &l.repair
	last := *r
	*r = repair{next: 1, topology: l.Counters().Topology, draining: l.AnyDraining(),
		pause: last.pause, settled: last.settled, nextInRing: last.nextInRing}
	if last.draining && last.assigned && last.settled != last.topology { // This pass goes on with the same drain.
		r.retries = last.retries + 1
		if !last.copied {
			r.fruitless = last.fruitless + 1
		}
	}
	for _, work := range l.copies {
		for _, j := range work.jobs {
			work.jobBytes -= j.size
		}
		work.jobs, work.spillingSince = nil, 0
	}
	for id, t := range l.tallies {
		if l.Segment(id) != nil {
			t.left = Amount{}
		}
	}
}

func (l *Leader) judgePass(now sys.Time) {
	r := &l.repair
	r.judged, r.again = true, r.again || r.assigned
	if r.assigned && (r.copied || r.draining && r.fruitless+1 < maxFruitless) {
		r.pause, r.againAt = 0, now
		return
	}
	// If the topology has changed, the jobs may have failed only because their targets went.
	if r.draining && (r.unsure || r.assigned && r.topology != l.Counters().Topology) {
		r.again, r.againAt = true, now.Add(minPassPause)
		return
	}
	r.settled = r.topology
	if !r.assigned {
		r.pause = 0
	}
	r.pause = min(maxPassPause, max(2*r.pause, minPassPause+time.Duration(l.objects.Len())*pausePerKey))
	r.againAt = now.Add(r.pause)
}

// assign gives a holder the job of copying an object, if the object needs a copy and some holder can take it.
// It reports false if that holder's queue is full, so that the pass must wait.
func (l *Leader) assign(id index.ID) bool {
	o, _ := l.standing(id)
	if len(o.Replicas) == 0 || len(o.Replicas) >= int(o.Wanted) {
		return true
	}
	taken, _ := l.staying(&o)
	target := l.targetFor(o.Size(), taken, true)
	return target == nil || l.enqueue(target, job{id: id, version: o.Version, size: o.Size()})
}

// enqueue reports false if the segment's queue is full.
func (l *Leader) enqueue(target *segment, j job) bool {
	work := l.copiesTo(target)
	if len(work.jobs) == maxJobs {
		return false
	}
	work.jobs, work.jobBytes, l.repair.assigned = append(work.jobs, j), work.jobBytes+j.size, true
	return true
}

// enqueuePromotion is enqueue for a value that is only on disk. Without a target it does nothing.
func (l *Leader) enqueuePromotion(target *segment, j job) bool {
	if target == nil {
		return true
	}
	work := l.copiesTo(target)
	if len(work.promotions) == maxJobs {
		return false
	}
	work.promotions, work.jobBytes = append(work.promotions, j), work.jobBytes+j.size
	l.counts.PromotionsQueued++
	return true
}

// targetFor chooses the segment for a new copy. It prefers a host that has no replica yet, and then a segment
// with free space. Each call starts one segment further on, to spread the copies.
func (l *Leader) targetFor(size uint64, taken []*segment, mayEvict bool) (best *segment) {
	const hasRoom, perDistance = 1, 2
	bestScore := -1
	l.repair.nextInRing++
	for i := 0; i < len(l.Segments()) && bestScore < farApart*perDistance+hasRoom; i++ {
		seg, score := l.Segments()[(l.repair.nextInRing+i)%len(l.Segments())], 0
		if seg.Available() >= l.copiesTo(seg).jobBytes+size {
			score = hasRoom
		}
		if !l.open(seg, nil) || seg.Size < size || slices.Contains(taken, seg) || score == 0 && !mayEvict {
			continue
		}
		distance := farApart
		for _, other := range taken {
			distance = min(distance, apart(other, seg))
		}
		if score += distance * perDistance; score > bestScore {
			best, bestScore = seg, score
		}
	}
	return best
}
