package masterlink

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

const askTimeout = time.Second

// The roles that people are shown.
const (
	RoleLeader      = "leader"
	RoleStandby     = "standby"
	RoleJoining     = "joining"
	RoleCutOff      = "cut off"
	RoleStalled     = "disk stalled"
	RoleUnreachable = "unreachable"
)

// RoleName names a member's role, from its answer or from nil.
func RoleName(m *wire.Member, answer *wire.Role) string {
	switch {
	case answer.GetMember() != m.Id:
		return RoleUnreachable
	case answer.Serving:
		return RoleLeader
	case answer.Stalled():
		return RoleStalled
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
	// Version is its release, or empty if it does not answer.
	Version string `json:"version"`
}

// Members lists the leader's group, and asks each member for its role.
func (c *Caller) Members(ctx context.Context) ([]Member, error) {
	leaderAddress, leader, err := c.Leader(ctx)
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
				answer, _, _ = AskRole(ctx, m.Address, c.dialer)
			}
			members[i] = Member{cmp.Or(m.Address, leaderAddress), RoleName(m, answer), m.Id, ""}
			if members[i].Role != RoleUnreachable {
				members[i].Version = wire.VersionOrFirst(answer.Version)
			}
		})
	}
	asking.Wait()
	return members, ctx.Err()
}

// Pool asks the leader for the pool's figures.
func (c *Caller) Pool(ctx context.Context) (*wire.PoolStatus, error) {
	return c.Status(ctx, &wire.StatusRequest{})
}

// Status is Pool, with whatever else the request asks for.
func (c *Caller) Status(ctx context.Context, request *wire.StatusRequest) (pool *wire.PoolStatus, err error) {
	err = c.Control(ctx, func(ctx context.Context, master wire.ControlClient) (err error) {
		pool, err = master.Status(ctx, request)
		return err
	})
	return pool, err
}
