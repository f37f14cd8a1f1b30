package group

import (
	"context"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// maxUnapplied is how far a member's state may trail for it to take over quickly.
	maxUnapplied = 4096
	// Under load a follower is often an entry behind, so a survey asks it up to this many times.
	looks     = 3
	lookPause = 20 * time.Millisecond
)

// view is the group as one round of questions showed it.
type view struct {
	led     bool // a member serves
	members []surveyed
}

type surveyed struct {
	*wire.Member
	// current is set if it leads, or follows the leader and has all that was committed, and its disk has not stalled.
	current bool
}

func (v *view) count() (voters, current int) {
	for _, m := range v.members {
		if m.Voter {
			voters++
		}
		if m.Voter && m.current {
			current++
		}
	}
	return voters, current
}

// survey asks the members how far they are, and compares each with the leader.
func (g *Group) survey(ctx context.Context) (v view) {
	for _, m := range g.Node.Members() {
		v.members = append(v.members, surveyed{Member: m})
	}
	roles, answers := make([]*wire.Role, len(v.members)), make([]bool, len(v.members))
	var leader *wire.Role
	for look := range looks {
		var addresses []string
		var asked []int
		for i, m := range v.members {
			if m.Id == g.Node.Member() {
				roles[i] = g.Role()
			} else if look == 0 || answers[i] && !m.current {
				addresses, asked = append(addresses, m.Address), append(asked, i)
			}
		}
		for j, role := range g.ask(ctx, addresses) {
			roles[asked[j]] = role
		}
		// The others are compared with the leader's first answer. Under load they might never reach its latest.
		if i := slices.IndexFunc(roles, (*wire.Role).GetServing); leader == nil && i >= 0 {
			leader = roles[i]
		}
		if v.led = leader != nil; !v.led {
			return v
		}
		behind := false
		for i, role := range roles {
			answers[i] = role.GetMember() == v.members[i].Id
			v.members[i].current = answers[i] && (role.Serving || role.Following) && role.Term == leader.Term && !role.Stalled() &&
				role.LastIndex >= leader.CommitIndex && role.Applied+maxUnapplied >= leader.Applied
			behind = behind || answers[i] && !v.members[i].current
		}
		if !behind {
			break
		}
		time.Sleep(lookPause)
	}
	return v
}

// Ready reports whether this member is up to date in a group that serves, and
// would go on serving without any one of its members. A group of one or two
// never would, and is ready when it is whole.
func (g *Group) Ready(ctx context.Context) bool {
	v := g.survey(ctx)
	voters, current := v.count()
	well := func(m surveyed) bool { return m.Id == g.Node.Member() && m.Voter && m.current }
	// Two voters and a member that is catching up are a group of three that is not yet whole,
	// as after one lost its folder. They must not pass for a whole group of two.
	joining := len(v.members) > voters && voters < 3
	return v.led && !joining && slices.ContainsFunc(v.members, well) && (current == voters || current-1 > voters/2)
}
