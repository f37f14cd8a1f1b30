package service

import (
	"context"

	"google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/pb"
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
	return &pb.Done{}, toStatus(err)
}

func (c control) Heartbeat(_ context.Context, request *pb.HeartbeatRequest) (reply *pb.HeartbeatReply, err error) {
	err = c.s.read(func(clock.Time) (_ bool, err error) {
		reply, err = c.s.state.Heartbeat(request)
		return true, err
	})
	return reply, toStatus(err)
}

func toStatus(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(refusal(err).Code(), err.Error())
}
