package doctor

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/security"
)

const askTimeout = time.Second

// Member is a master, as this host sees it.
type Member struct {
	Address string `json:"address"`
	Role    string `json:"role"`
	ID      string `json:"id"`
}

// Members lists the leader's group, and asks each member for its role.
func Members(ctx context.Context, link *masterlink.Link, sec security.Config) ([]Member, error) {
	leaderAddress, leader, err := link.Leader(ctx)
	if err != nil {
		return nil, err
	}
	members := make([]Member, len(leader.Members))
	var asking sync.WaitGroup
	for i, m := range leader.Members {
		asking.Go(func() { members[i] = Member{cmp.Or(m.Address, leaderAddress), roleOf(ctx, m, leader, sec), m.Id} })
	}
	asking.Wait()
	return members, ctx.Err()
}

func roleOf(ctx context.Context, m *pb.Member, leader *pb.Role, sec security.Config) string {
	if m.Id == leader.Member {
		return "leader"
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	switch role, _, _ := masterlink.AskRole(ctx, m.Address, sec); {
	case role.GetMember() != m.Id:
		return "unreachable"
	case !m.Voter:
		return "joining"
	case !role.Following:
		return "cut off"
	}
	return "standby"
}

// Pool asks the leader for the pool's figures.
func Pool(ctx context.Context, link *masterlink.Link) (pool *pb.PoolStatus, err error) {
	err = link.Control(ctx, func(ctx context.Context, master pb.ControlClient) (err error) {
		pool, err = master.Status(ctx, &pb.StatusRequest{})
		return err
	})
	return pool, err
}

func (d *doctor) link() *masterlink.Link {
	return masterlink.New(d.Client.Masters, d.Client.Timeout, d.Client.Engine.Security)
}

var roleCures = map[string]string{
	"unreachable": "start it, or let this host reach that address; if it is gone for good, run mooncakectl members --remove",
	"joining":     "wait for it to catch up; if it does not, read its log",
	"cut off":     "let the masters reach each other at the addresses in --peers",
}

// checkMasters reports whether there is a leader.
func (d *doctor) checkMasters(ctx context.Context, link *masterlink.Link) bool {
	members, err := Members(ctx, link, d.Client.Engine.Security)
	if err != nil {
		d.on("master", "").fail("give the master's address in --master_server_address, and this shell the token and TLS settings of its "+
			"clients; --local checks this host alone", "%v", err)
		return false
	}
	for _, m := range members {
		if t, cure := d.on("master", m.Address), roleCures[m.Role]; cure != "" {
			t.warn(cure, "%s", m.Role)
		} else {
			t.ok("%s", m.Role)
		}
	}
	if len(members)%2 == 0 {
		d.on("master", "").warn("add a member, or remove one", "a group of %d survives no more losses than one of %d", len(members), len(members)-1)
	}
	return true
}
