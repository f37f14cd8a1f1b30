package group

import (
	"context"
	"slices"

	"github.com/mooncake/mooncake/internal/wire"
)

// Agree calls step with the highest format of the log that every member says it applies,
// voting or not. It does nothing if one does not answer, since that one may be of an earlier
// release. No member joins meanwhile.
func (g *Group) Agree(ctx context.Context, step func(format uint64)) {
	if g.beginChange(ctx) != nil {
		return
	}
	defer g.endChange()
	self := g.Role()
	others := slices.DeleteFunc(self.Members, func(m *wire.Member) bool { return m.Id == self.Member })
	format, roles := self.Applies(), g.ask(ctx, wire.Addresses(others))
	for _, m := range others {
		i := slices.IndexFunc(roles, func(role *wire.Role) bool { return role.GetMember() == m.Id })
		if i < 0 {
			return
		}
		format = min(format, roles[i].Applies())
	}
	step(format)
}
