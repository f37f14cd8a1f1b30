package state

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// maxTasks bounds the tasks under way. As many again are remembered after they have ended.
	maxTasks     = 10000
	taskTimeout  = 5 * time.Minute
	maxStepTries = 4
)

// tasks holds the copies and moves that clients have asked for. They are made
// as repairs are, and under the same invariant (see adopt).
type tasks struct {
	byID    map[string]*task
	open    map[*task]struct{}
	ended   []string         // oldest first
	busy    map[uint64]int   // open tasks, by the version of their object
	running map[uint64]*step // by reservation
}

type task struct {
	*wire.Task
	job
	id, tenant string
	source     string // for a move
	steps      []*step
	started    sys.Time
	// shownFrom is the number of entries that must have applied before the phase may be reported. A plan sets
	// the phase while its entry is still in flight.
	shownFrom uint64
}

// step gives the object a replica on one segment.
type step struct {
	*task
	target *segment
	tries  int
}

// StartTask queues a task whose request has passed Check. A repeat of the request does nothing.
func (l *Leader) StartTask(tenant string, request *wire.StartTaskRequest, now Now) (wire.Status, error) {
	ts := &l.tasks
	if ts.byID[string(request.Id)] != nil {
		return wire.Status_STATUS_OK, nil
	}
	id := l.find(l.scoped(tenant, request.Key))
	o, present := l.standing(id)
	switch {
	case !present:
		return wire.Status_STATUS_NOT_FOUND, nil
	case len(ts.open) == maxTasks:
		return wire.Status_STATUS_TOO_MANY_TASKS, nil
	case request.Source != "" && (request.Source == request.Targets[0] || !slices.ContainsFunc(o.Replicas, l.on(request.Source))):
		return 0, fmt.Errorf("%w: a move needs a source that has a replica, and another segment as its target", ErrInvalid)
	}
	t := &task{Task: &wire.Task{Move: request.Source != "", Created: now.UnixMilli, Updated: now.UnixMilli, Holder: request.Targets[0]},
		job: job{id: id, version: o.Version, size: o.Size()}, id: string(request.Id), tenant: tenant,
		source: request.Source, started: now.Time}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(request.Targets))) {
		target := l.roomiestNamed(name)
		if target == nil {
			return 0, fmt.Errorf("%w: no segment named %q takes values; give a name from /get_all_segments", ErrInvalid, name)
		}
		t.steps = append(t.steps, &step{task: t, target: target})
	}
	if ts.byID == nil {
		*ts = tasks{byID: map[string]*task{}, open: map[*task]struct{}{}, busy: map[uint64]int{}, running: map[uint64]*step{}}
	}
	ts.byID[t.id], ts.open[t] = t, struct{}{}
	ts.busy[t.version]++
	for _, st := range t.steps {
		l.queue(st)
	}
	return wire.Status_STATUS_OK, nil
}

func (l *Leader) queue(st *step) {
	work := l.copiesTo(st.target)
	work.steps = append(work.steps, st)
}

func (l *Leader) roomiestNamed(name string) (best *segment) {
	for _, seg := range l.SegmentsNamed(name) {
		if !seg.Draining() && (best == nil || seg.Available() > best.Available()) {
			best = seg
		}
	}
	return best
}

// Task describes a task, or gives nil for an unknown one. If the entry in flight changes the task's phase,
// done is false, and the caller asks again once that entry has applied.
func (l *Leader) Task(tenant string, id []byte) (_ *wire.Task, done bool) {
	t := l.tasks.byID[string(id)]
	if t == nil || t.tenant != tenant {
		return nil, true
	}
	return proto.CloneOf(t.Task), l.Counters().Applied >= t.shownFrom
}

func (t *task) over() bool {
	return t.Phase == wire.Task_PHASE_DONE || t.Phase == wire.Task_PHASE_FAILED
}

// wanted reports whether the step's copy may still become a replica of o.
func (st *step) wanted(o *wire.Object) bool { return !st.over() && len(o.Replicas) < wire.MaxReplicas }

// orderStep reserves space for a step and returns its order, or nil if there is nothing to copy now.
func (pl *placer) orderStep(st *step) (*wire.Order, []wire.Replica) {
	if st.over() {
		return nil, nil
	}
	o, current := pl.current(st.job.id, st.version)
	if !current && !pl.objects.Extra(st.job.id).Changing {
		pl.advance(st.task, wire.Task_PHASE_FAILED, "the value has gone")
		return nil, nil
	}
	if current && slices.ContainsFunc(o.Replicas, pl.on(st.target.Address)) {
		pl.completeStep(st, &o)
		pl.rewrite(st.job.id, &o)
		return nil, nil
	}
	order, grant, status := pl.order(st.job)
	switch status {
	case wire.Status_STATUS_OK:
		pl.tasks.running[grant[0].ID] = st
		pl.counts.stepsOf(st.task).Started++
		pl.advance(st.task, wire.Task_PHASE_RUNNING, "")
	case wire.Status_STATUS_NO_SPACE:
		pl.advance(st.task, wire.Task_PHASE_FAILED, st.target.Address+" cannot make room")
	default:
		pl.queue(st)
	}
	return order, grant
}

// completeStep ends a step whose target now has a replica of o. For a move it takes the source's replica out
// of o, which the caller then stores.
func (p *Plan) completeStep(st *step, o *wire.Object) {
	if st.over() {
		return
	}
	if st.Move {
		onSource, onTarget := p.on(st.source), p.on(st.target.Address)
		o.Replicas = slices.DeleteFunc(o.Replicas, func(r wire.Replica) bool { return onSource(r) && !onTarget(r) })
	}
	o.Wanted = max(o.Wanted, uint32(len(o.Replicas)))
	st.steps = slices.DeleteFunc(st.steps, func(other *step) bool { return other == st })
	if len(st.steps) == 0 {
		p.advance(st.task, wire.Task_PHASE_DONE, "")
	}
}

// retryStep is told of each released reservation, which may be that of a failed copy.
func (p *Plan) retryStep(reservation uint64) {
	st := p.tasks.running[reservation]
	if st == nil {
		return
	}
	delete(p.tasks.running, reservation)
	p.counts.stepsOf(st.task).Revoked++
	st.tries++
	if st.tries < maxStepTries {
		p.queue(st)
	} else {
		p.advance(st.task, wire.Task_PHASE_FAILED, st.target.Address+" could not copy the value; see its log")
	}
}

func (p *Plan) advance(t *task, phase wire.Task_Phase, message string) {
	if !t.over() {
		t.shownFrom = p.Counters().Applied + 1
		p.setPhase(t, phase, message, p.now.Time)
	}
}

func (l *Leader) setPhase(t *task, phase wire.Task_Phase, message string, now sys.Time) {
	t.Phase, t.Message, t.Updated = phase, message, t.Created+uint64(now.Sub(t.started).Milliseconds())
	if !t.over() {
		return
	}
	ts := &l.tasks
	t.steps = nil
	l.counts.TasksEnded++
	delete(ts.open, t)
	ts.busy[t.version]--
	if ts.busy[t.version] == 0 {
		delete(ts.busy, t.version)
	}
	ts.ended = append(ts.ended, t.id)
	if len(ts.ended) > maxTasks {
		delete(ts.byID, ts.ended[0])
		ts.ended = ts.ended[1:]
	}
}

func (l *Leader) expireTasks(now sys.Time) {
	for t := range l.tasks.open {
		if slices.ContainsFunc(t.steps, func(st *step) bool { return l.Segment(st.target.Id) == nil }) {
			l.setPhase(t, wire.Task_PHASE_FAILED, "a target has been unmounted", now)
		} else if now.Sub(t.started) >= taskTimeout {
			l.setPhase(t, wire.Task_PHASE_FAILED, "it did not end within "+taskTimeout.String(), now)
		}
	}
}
