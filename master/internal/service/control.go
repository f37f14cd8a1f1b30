package service

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/group"
	"github.com/mooncake/mooncake/master/internal/state"
)

// Control returns the service's gRPC calls.
func (s *Service) Control() pb.ControlServer { return control{s: s} }

type control struct {
	pb.UnimplementedControlServer
	s *Service
}

func (c control) OpenSession(_ context.Context, request *pb.OpenSessionRequest) (session *pb.Session, err error) {
	if err = request.Check(); err == nil {
		err = c.s.propose(func(p *state.Plan) (err error) {
			session, err = p.OpenSession(request)
			return err
		})
	}
	return session, toStatus(err)
}

func (c control) CloseSession(_ context.Context, session *pb.Session) (*pb.Done, error) {
	return &pb.Done{}, toStatus(c.s.propose(func(p *state.Plan) error { return p.CloseSession(session) }))
}

func (c control) Mount(_ context.Context, request *pb.MountRequest) (*pb.Done, error) {
	err := request.Segment.Check()
	if err == nil {
		err = c.s.propose(func(p *state.Plan) error { return p.Mount(request) })
	}
	c.s.ledger.note(&c.s.ledger.Mount, err)
	return &pb.Done{}, toStatus(err)
}

func (c control) AttachDisk(_ context.Context, request *pb.MountRequest) (*pb.Done, error) {
	err := request.Segment.Check()
	if err == nil {
		err = c.s.propose(func(p *state.Plan) error { return p.AttachDisk(request) })
	}
	return &pb.Done{}, toStatus(err)
}

func (c control) Heartbeat(_ context.Context, request *pb.HeartbeatRequest) (reply *pb.HeartbeatReply, err error) {
	if err := request.Check(); err != nil {
		return nil, toStatus(err)
	}
	err = c.s.read(func(now clock.Time) (_ bool, err error) {
		c.s.state.Report(request, now)
		reply, err = c.s.state.Heartbeat(request)
		return true, err
	})
	c.s.ledger.note(&c.s.ledger.Ping, err)
	if err == nil {
		reply.Masters = pb.Addresses(c.s.node.Members())
	}
	return reply, toStatus(err)
}

func (c control) Drain(_ context.Context, request *pb.DrainRequest) (*pb.Done, error) {
	return &pb.Done{}, toStatus(c.s.Drain(request.Segment))
}

func (c control) Unmount(_ context.Context, request *pb.UnmountRequest) (*pb.Done, error) {
	return &pb.Done{}, toStatus(c.s.propose(func(p *state.Plan) error { return p.Unmount(request) }))
}

func (c control) StartTask(_ context.Context, request *pb.StartTaskRequest) (*pb.TaskReply, error) {
	reply, err := &pb.TaskReply{}, request.Check()
	if err == nil {
		err = c.s.readAs(request.Session, func(tenant string, now clock.Time) (bool, error) {
			status, err := c.s.state.StartTask(tenant, request, withWallTime(now))
			reply.Status = uint32(status)
			return true, err
		})
	}
	return reply, toStatus(err)
}

func (c control) GetTask(_ context.Context, request *pb.GetTaskRequest) (*pb.TaskReply, error) {
	reply := &pb.TaskReply{}
	err := c.s.readAs(request.Session, func(tenant string, _ clock.Time) (done bool, _ error) {
		reply.Task, done = c.s.state.Task(tenant, request.Id)
		return done, nil
	})
	if reply.Task == nil {
		reply.Status = uint32(pb.Status_STATUS_NO_TASK)
	}
	return reply, toStatus(err)
}

func (c control) Join(ctx context.Context, request *pb.JoinRequest) (*pb.Done, error) {
	if err := request.Check(); err != nil {
		return nil, toStatus(err)
	}
	return &pb.Done{}, c.changeMembers(func() error { return c.s.group.Join(ctx, request) })
}

func (c control) RemoveMember(ctx context.Context, request *pb.RemoveMemberRequest) (*pb.Done, error) {
	return &pb.Done{}, c.changeMembers(func() error { return c.s.group.Remove(ctx, request.Address) })
}

// changeMembers first proves the leadership, so that a refusal is not a deposed
// leader's. Any other failure is worth another try.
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
