package group

import (
	"context"
	"fmt"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
)

// beginChange waits until no other change of members is in progress. A mutex would not do:
// a change waits on the network, so those behind it must be able to give up, and a
// goroutine that waits for a mutex keeps virtual time from passing.
func (g *Group) beginChange(ctx context.Context) error {
	g.once.Do(func() { g.changing = make(chan struct{}, 1) })
	select {
	case g.changing <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Group) endChange() { <-g.changing }

// Join is the leader's answer to a master that wants its place. A new one starts
// without a vote, and replaces the member that had its address.
func (g *Group) Join(ctx context.Context, request *wire.JoinRequest) error {
	if g.StartsEmpty {
		return fmt.Errorf("%w: this master has --start_empty, so its next start would found a second cluster; "+
			"restart it without that flag", ErrRefused)
	}
	if err := g.beginChange(ctx); err != nil {
		return err
	}
	defer g.endChange()
	roles, members := g.ask(ctx, request.Peers), g.Node.Members()
	joiner := &wire.Member{Id: request.Member, Address: addressOf(request.Member, request.Peers, roles)}
	if joiner.Address == "" {
		return fmt.Errorf("the leader cannot reach the joining master at any of %v", request.Peers)
	}
	role := roles[slices.Index(request.Peers, joiner.Address)]
	if format := g.Role().Format; role.Applies() < format {
		return fmt.Errorf("%w: the group's log has format version %d and %s reads version %d; give it the release that the "+
			"other members run", ErrRefused, format, joiner.Address, role.Applies())
	}
	if known := find(members, joiner.Id); known != nil {
		if joiner.Address == known.Address {
			return nil
		}
		joiner.Voter = known.Voter // It has moved, and keeps its vote.
		return g.Node.SetMember(ctx, joiner)
	}
	if !isNew(role) {
		return fmt.Errorf("%w: the data folder of %s is that of another cluster, or of a member that was removed. "+
			"It is left as it is; to join, start that master with an empty --data_dir", ErrRefused, joiner.Address)
	}
	// A leader that has always been alone has no address in the log, and the joiner will need one.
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

func find(members []*wire.Member, id string) *wire.Member {
	if i := slices.IndexFunc(members, func(m *wire.Member) bool { return m.Id == id }); i >= 0 {
		return members[i]
	}
	return nil
}

// promote gives a vote to each member that has caught up without one.
func (g *Group) promote(ctx context.Context) {
	self := g.Role()
	if !self.Serving || !slices.ContainsFunc(self.Members, func(m *wire.Member) bool { return !m.Voter }) {
		return
	}
	if g.beginChange(ctx) != nil {
		return
	}
	defer g.endChange()
	for _, m := range g.survey(ctx).members {
		if !m.Voter && m.current {
			m.Voter = true
			if g.Node.SetMember(ctx, m.Member) == nil {
				g.Logger.Info("a member has caught up, and now votes", "address", m.Address)
			}
		}
	}
}

// Remove is the leader's answer to a request to drop the member at an address.
// It does nothing if there is none.
func (g *Group) Remove(ctx context.Context, address string) error {
	if err := g.beginChange(ctx); err != nil {
		return err
	}
	defer g.endChange()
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
