package state

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
)

const (
	// maxTasks bounds the tasks under way, and apart from those the ended ones that are remembered.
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
	*pb.Task
	job
	id, tenant string
	source     string // for a move
	steps      []*step
	started    clock.Time
	// shownFrom is how many entries must have applied before its phase is true.
	shownFrom uint64
}

// step gives the object a replica on one segment.
type step struct {
	*task
	target *segment
	tries  int
}

// StartTask queues a task whose request has passed Check, unless it has been before.
func (s *State) StartTask(tenant string, request *pb.StartTaskRequest, now Now) (pb.Status, error) {
	ts := &s.tasks
	if ts.byID[string(request.Id)] != nil {
		return pb.Status_STATUS_OK, nil
	}
	id := s.find(s.scoped(tenant, request.Key))
	o, present := s.standing(id)
	switch {
	case !present:
		return pb.Status_STATUS_NOT_FOUND, nil
	case len(ts.open) == maxTasks:
		return pb.Status_STATUS_TOO_MANY_TASKS, nil
	case request.Source != "" && (request.Source == request.Targets[0] || !slices.ContainsFunc(o.Replicas, s.on(request.Source))):
		return 0, fmt.Errorf("%w: a move needs a source that has a replica, and another segment as its target", ErrInvalid)
	}
	t := &task{Task: &pb.Task{Move: request.Source != "", Created: now.UnixMilli, Updated: now.UnixMilli, Holder: request.Targets[0]},
		job: job{id, o.Version, o.Size()}, id: string(request.Id), tenant: tenant, source: request.Source, started: now.Time}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(request.Targets))) {
		target := s.roomiest(name)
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
		st.target.steps = append(st.target.steps, st)
	}
	return pb.Status_STATUS_OK, nil
}

func (s *State) roomiest(name string) (best *segment) {
	for _, seg := range s.ring {
		if seg.Address == name && !seg.draining && (best == nil || seg.space.Available() > best.space.Available()) {
			best = seg
		}
	}
	return best
}

// Task describes a task, or gives nil. It is not done while the entry in flight decides the task.
func (s *State) Task(tenant string, id []byte) (_ *pb.Task, done bool) {
	t := s.tasks.byID[string(id)]
	if t == nil || t.tenant != tenant {
		return nil, true
	}
	return proto.CloneOf(t.Task), s.entries >= t.shownFrom
}

func (t *task) over() bool { return t.Phase == pb.Task_PHASE_DONE || t.Phase == pb.Task_PHASE_FAILED }

// wanted reports whether the step's copy may still become a replica of o.
func (st *step) wanted(o *object.Object) bool { return !st.over() && len(o.Replicas) < pb.MaxReplicas }

// orderStep returns nil if there is nothing to copy now.
func (pl *placer) orderStep(st *step) (*pb.Order, []object.Replica) {
	if st.over() {
		return nil, nil
	}
	o, current := pl.current(st.job.id, st.version)
	if !current && !pl.objects.Extra(st.job.id).changing {
		pl.advance(st.task, pb.Task_PHASE_FAILED, "the value has gone")
		return nil, nil
	}
	if current && slices.ContainsFunc(o.Replicas, pl.on(st.target.Address)) {
		pl.completeStep(st, &o)
		pl.rewrite(st.job.id, &o)
		return nil, nil
	}
	order, grant, status := pl.order(st.job)
	switch status {
	case pb.Status_STATUS_OK:
		pl.tasks.running[grant[0].ID] = st
		pl.advance(st.task, pb.Task_PHASE_RUNNING, "")
	case pb.Status_STATUS_NO_SPACE:
		pl.advance(st.task, pb.Task_PHASE_FAILED, st.target.Address+" cannot make room")
	default:
		st.target.steps = append(st.target.steps, st)
	}
	return order, grant
}

// completeStep adjusts o, which has a replica on the step's target, before it is stored.
func (p *Plan) completeStep(st *step, o *object.Object) {
	if st.over() {
		return
	}
	if st.Move {
		onSource, onTarget := p.on(st.source), p.on(st.target.Address)
		o.Replicas = slices.DeleteFunc(o.Replicas, func(r object.Replica) bool { return onSource(r) && !onTarget(r) })
	}
	o.Wanted = max(o.Wanted, uint32(len(o.Replicas)))
	if st.steps = slices.DeleteFunc(st.steps, func(other *step) bool { return other == st }); len(st.steps) == 0 {
		p.advance(st.task, pb.Task_PHASE_DONE, "")
	}
}

// retryStep is told of each released reservation, which may be that of a failed copy.
func (p *Plan) retryStep(reservation uint64) {
	st := p.tasks.running[reservation]
	if st == nil {
		return
	}
	delete(p.tasks.running, reservation)
	if st.tries++; st.tries < maxStepTries {
		st.target.steps = append(st.target.steps, st)
	} else {
		p.advance(st.task, pb.Task_PHASE_FAILED, st.target.Address+" could not copy the value; see its log")
	}
}

func (p *Plan) advance(t *task, phase pb.Task_Phase, message string) {
	if !t.over() {
		t.shownFrom = p.entries + 1
		p.setPhase(t, phase, message, p.now.Time)
	}
}

func (s *State) setPhase(t *task, phase pb.Task_Phase, message string, now clock.Time) {
	t.Phase, t.Message, t.Updated = phase, message, t.Created+uint64(now.Sub(t.started).Milliseconds())
	if !t.over() {
		return
	}
	ts := &s.tasks
	t.steps = nil
	delete(ts.open, t)
	if ts.busy[t.version]--; ts.busy[t.version] == 0 {
		delete(ts.busy, t.version)
	}
	if ts.ended = append(ts.ended, t.id); len(ts.ended) > maxTasks {
		delete(ts.byID, ts.ended[0])
		ts.ended = ts.ended[1:]
	}
}

func (s *State) expireTasks(now clock.Time) {
	for t := range s.tasks.open {
		if slices.ContainsFunc(t.steps, func(st *step) bool { return s.segments[st.target.Id] == nil }) {
			s.setPhase(t, pb.Task_PHASE_FAILED, "a target has been unmounted", now)
		} else if now.Sub(t.started) >= taskTimeout {
			s.setPhase(t, pb.Task_PHASE_FAILED, "it did not end within "+taskTimeout.String(), now)
		}
	}
}
