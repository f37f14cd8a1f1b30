package group

import (
	"context"
	"fmt"
	"slices"

	"github.com/mooncake/mooncake/internal/pb"
)

// Join is the leader's answer to a master that wants its place. A new one starts
// without a vote, and replaces the member that had its address.
func (g *Group) Join(ctx context.Context, request *pb.JoinRequest) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	roles, members := g.ask(ctx, request.Peers), g.Node.Members()
	joiner := &pb.Member{Id: request.Member, Address: addressOf(request.Member, request.Peers, roles)}
	if joiner.Address == "" {
		return fmt.Errorf("the leader cannot reach the joining master at any of %v", request.Peers)
	}
	if known := find(members, joiner.Id); known != nil {
		if joiner.Voter = known.Voter; joiner.Address == known.Address {
			return nil
		}
		return g.Node.SetMember(ctx, joiner)
	}
	if !isNew(roles[slices.Index(request.Peers, joiner.Address)]) {
		return fmt.Errorf("%w: the data folder of %s is that of another cluster, or of a member that was removed. "+
			"It is left as it is; to join, start that master with an empty --data_dir", ErrRefused, joiner.Address)
	}
	if self := find(members, g.Node.Member()); self != nil && self.Address == "" {
		if self.Address = addressOf(self.Id, request.Peers, roles); self.Address == "" {
			return fmt.Errorf("the leader is none of %v; put its address in --peers", request.Peers)
		}
		if err := g.Node.SetMember(ctx, self); err != nil {
			return err
		}
	}
	for _, old := range members {
		if old.Address == joiner.Address {
			g.Logger.Warn("a member has come back without its data, and is replaced", "address", old.Address)
			if err := g.Node.RemoveMember(ctx, old.Id); err != nil {
				return err
			}
		}
	}
	g.Logger.Info("a member joins, and gets its vote once it has caught up", "address", joiner.Address)
	return g.Node.SetMember(ctx, joiner)
}

func find(members []*pb.Member, id string) *pb.Member {
	if i := slices.IndexFunc(members, func(m *pb.Member) bool { return m.Id == id }); i >= 0 {
		return members[i]
	}
	return nil
}

// promote gives a vote to each member that has caught up without one.
func (g *Group) promote(ctx context.Context) {
	self := g.Role()
	if !self.Serving || !slices.ContainsFunc(self.Members, func(m *pb.Member) bool { return !m.Voter }) {
		return
	}
	g.changing.Lock()
	defer g.changing.Unlock()
	for _, m := range g.survey(ctx).members {
		if !m.Voter && m.current {
			if m.Voter = true; g.Node.SetMember(ctx, m.Member) == nil {
				g.Logger.Info("a member has caught up, and now votes", "address", m.Address)
			}
		}
	}
}

// Remove is the leader's answer to a request to drop the member at an address.
// It does nothing if there is none.
func (g *Group) Remove(ctx context.Context, address string) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	view := g.survey(ctx)
	i := slices.IndexFunc(view.members, func(m surveyed) bool { return m.Address == address })
	if i < 0 {
		return nil
	}
	leaver := view.members[i]
	view.members = slices.Delete(view.members, i, i+1)
	if voters, current := view.count(); current <= voters/2 {
		return fmt.Errorf("%w: without %s only %d of %d members would be up to date, which is no majority; "+
			"bring the others back or remove them first", ErrRefused, address, current, voters)
	}
	g.Logger.Info("removing a member", "address", address)
	return g.Node.RemoveMember(ctx, leaver.Id)
}
