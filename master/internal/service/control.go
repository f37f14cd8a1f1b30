package service

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/group"
	"github.com/mooncake/mooncake/master/internal/state"
)

// Control returns the service's gRPC calls.
func (s *Server) Control() wire.ControlServer { return control{s: s} }

type control struct {
	wire.UnimplementedControlServer
	s *Server
}

func (c control) OpenSession(ctx context.Context, request *wire.OpenSessionRequest) (session *wire.Session, err error) {
	c.s.awaitPolicy()
	if err = request.Check(); err == nil {
		err = c.s.proposeFor(ctx, func(p *state.Plan) (err error) {
			session, err = p.OpenSession(request)
			return err
		})
	}
	return session, toStatus(err)
}

// CloseSession takes effect even if the client has stopped waiting, since it will not ask again.
func (c control) CloseSession(ctx context.Context, session *wire.Session) (*wire.Done, error) {
	ctx = context.WithoutCancel(ctx)
	return &wire.Done{}, toStatus(c.s.proposeFor(ctx, func(p *state.Plan) error { return p.CloseSession(session) }))
}

func (c control) Mount(ctx context.Context, request *wire.MountRequest) (*wire.Done, error) {
	defer c.s.attend(request.Session)()
	err := request.Segment.Check()
	if err == nil {
		err = c.s.proposeFor(ctx, func(p *state.Plan) error { return p.Mount(request) })
	}
	c.s.ledger.note(&c.s.ledger.Mount, err)
	return &wire.Done{}, toStatus(err)
}

// FindKept first moves the log to the format that it needs, if it can, since a holder may be quicker than the leader's own round.
func (c control) FindKept(_ context.Context, request *wire.FindKeptRequest) (reply *wire.FindKeptReply, err error) {
	find := func(l *state.Leader, _ sys.Time) (bool, error) {
		reply = l.FindKept(request.Regions)
		return true, nil
	}
	if err = c.s.read(find); err == nil && !reply.CanKeep {
		c.s.advanceFormat()
		err = c.s.read(find)
	}
	return reply, toStatus(err)
}

func (c control) AttachDisk(ctx context.Context, request *wire.MountRequest) (*wire.Done, error) {
	defer c.s.attend(request.Session)()
	err := request.Segment.Check()
	if err == nil {
		err = c.s.proposeFor(ctx, func(p *state.Plan) error { return p.AttachDisk(request) })
	}
	return &wire.Done{}, toStatus(err)
}

func (c control) Heartbeat(_ context.Context, request *wire.HeartbeatRequest) (*wire.HeartbeatReply, error) {
	reply, err := c.s.heartbeat(request)
	return reply, toStatus(err)
}

func (c control) Drain(_ context.Context, request *wire.DrainRequest) (*wire.Done, error) {
	err := c.s.Drain(request.Segment)
	if err == nil && request.Disk {
		err = c.s.read(func(l *state.Leader, _ sys.Time) (bool, error) {
			l.RetireDisks(request.Segment)
			return true, nil
		})
	}
	return &wire.Done{}, toStatus(err)
}

func (c control) GetDrain(_ context.Context, request *wire.GetDrainRequest) (*wire.DrainReport, error) {
	report, err := c.s.DrainReport(request.Ids)
	return report, toStatus(err)
}

func (c control) Unmount(ctx context.Context, request *wire.UnmountRequest) (*wire.Done, error) {
	err := c.s.proposeFor(ctx, func(p *state.Plan) error { return p.Unmount(request) })
	if !request.Drain {
		c.s.ledger.note(&c.s.ledger.Unmount, err)
	}
	return &wire.Done{}, toStatus(err)
}

func (c control) StartTask(_ context.Context, request *wire.StartTaskRequest) (*wire.TaskReply, error) {
	reply, err := &wire.TaskReply{}, request.Check()
	if err == nil {
		err = c.s.readAs(request.Session, func(l *state.Leader, tenant string, now sys.Time) (bool, error) {
			status, err := l.StartTask(tenant, request, withWallTime(now))
			reply.Status = uint32(status)
			return true, err
		})
	}
	if request.Source == "" {
		c.noteTask(&c.s.ledger.Copy, reply, err)
	} else {
		c.noteTask(&c.s.ledger.Move, reply, err)
	}
	return reply, toStatus(err)
}

func (c control) noteTask(counter *Tried, reply *wire.TaskReply, err error) {
	if err == nil && wire.Status(reply.Status) != wire.Status_STATUS_OK {
		err = state.ErrInvalid
	}
	c.s.ledger.note(counter, err)
}

func (c control) GetTask(_ context.Context, request *wire.GetTaskRequest) (*wire.TaskReply, error) {
	reply := &wire.TaskReply{}
	err := c.s.readAs(request.Session, func(l *state.Leader, tenant string, _ sys.Time) (done bool, _ error) {
		reply.Task, done = l.Task(tenant, request.Id)
		return done, nil
	})
	if reply.Task == nil {
		reply.Status = uint32(wire.Status_STATUS_NO_TASK)
	}
	c.noteTask(&c.s.ledger.GetTask, reply, err)
	return reply, toStatus(err)
}

func (c control) Join(ctx context.Context, request *wire.JoinRequest) (*wire.Done, error) {
	if err := request.Check(); err != nil {
		return nil, toStatus(err)
	}
	return &wire.Done{}, c.changeMembers(func() error { return c.s.group.Join(ctx, request) })
}

func (c control) RemoveMember(ctx context.Context, request *wire.RemoveMemberRequest) (*wire.Done, error) {
	return &wire.Done{}, c.changeMembers(func() error { return c.s.group.Remove(ctx, request.Address) })
}

// changeMembers runs a change of the group's members. It first logs an empty entry to prove that this member
// still leads, because the caller takes a refusal as final. Any other failure is reported as unavailable, so
// that the caller tries again.
func (c control) changeMembers(change func() error) error {
	err := c.s.propose(nothing)
	if err == nil {
		err = change()
	}
	if err != nil && !errors.Is(err, group.ErrRefused) {
		return status.Error(codes.Unavailable, err.Error())
	}
	return toStatus(err)
}

func toStatus(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(refusal(err).Code(), err.Error())
}
