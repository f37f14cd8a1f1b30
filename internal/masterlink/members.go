package masterlink

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/pb"
)

const askTimeout = time.Second

// The roles that people are shown.
const (
	RoleLeader      = "leader"
	RoleStandby     = "standby"
	RoleJoining     = "joining"
	RoleCutOff      = "cut off"
	RoleUnreachable = "unreachable"
)

// RoleName names a member's role, from its answer or from nil.
func RoleName(m *pb.Member, answer *pb.Role) string {
	switch {
	case answer.GetMember() != m.Id:
		return RoleUnreachable
	case answer.Serving:
		return RoleLeader
	case !m.Voter:
		return RoleJoining
	case !answer.Following:
		return RoleCutOff
	}
	return RoleStandby
}

// Member is a master, as this host sees it.
type Member struct {
	Address string `json:"address"`
	Role    string `json:"role"`
	ID      string `json:"id"`
}

// Members lists the leader's group, and asks each member for its role.
func (l *Link) Members(ctx context.Context) ([]Member, error) {
	leaderAddress, leader, err := l.Leader(ctx)
	if err != nil {
		return nil, err
	}
	members := make([]Member, len(leader.Members))
	var asking sync.WaitGroup
	for i, m := range leader.Members {
		asking.Go(func() {
			answer := leader
			if m.Id != leader.Member {
				ctx, cancel := context.WithTimeout(ctx, askTimeout)
				defer cancel()
				answer, _, _ = AskRole(ctx, m.Address, l.security)
			}
			members[i] = Member{cmp.Or(m.Address, leaderAddress), RoleName(m, answer), m.Id}
		})
	}
	asking.Wait()
	return members, ctx.Err()
}

// Pool asks the leader for the pool's figures.
func (l *Link) Pool(ctx context.Context) (pool *pb.PoolStatus, err error) {
	err = l.Control(ctx, func(ctx context.Context, master pb.ControlClient) (err error) {
		pool, err = master.Status(ctx, &pb.StatusRequest{})
		return err
	})
	return pool, err
}
