package service

import (
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

func (s *Service) heartbeat(request *wire.HeartbeatRequest) (reply *wire.HeartbeatReply, err error) {
	if err := request.Check(); err != nil {
		return nil, err
	}
	defer s.attend(request.Session)()
	err = s.read(func(l *state.Leader, now sys.Time) (_ bool, err error) {
		reply, err = l.Heartbeat(request, now)
		return true, err
	})
	s.ledger.note(&s.ledger.Ping, err)
	if err == nil {
		reply.Masters = wire.Addresses(s.log.Members())
	}
	return reply, err
}

// attend keeps a client from counting as silent while its call waits for the log. It is for
// heartbeats, and for the calls that a holder makes as it joins, before its first heartbeat.
func (s *Service) attend(ref *wire.Session) (answered func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	leader := s.state.Leader()
	if leader == nil {
		return func() {}
	}
	note := leader.Attend(ref)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		note()
	}
}
