package group

import (
	"context"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

// commitSteps is for how many of stepInterval a leader may have an entry, and neither get it committed nor
// get on with sending it.
const commitSteps = 15

// ResignWhenStalled gives up the leadership whenever this member has stalled and the others can do
// better. It has stalled if its disk has, or if it gets no entry committed, as when its link
// passes heartbeats but no large packets. An entry that is still crossing a slow link is waited for: the
// links of a successor may be as slow, and it would have to start again.
//
// It returns when ctx ends. It is not a part of Run, whose changes of members wait for the disk.
func (g *Group) ResignWhenStalled(ctx context.Context) {
	var committed, carried uint64
	var uncommittedFor int
	for ticks := time.Tick(stepInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if uncommittedFor++; g.Node.CommitIndex() != committed || g.Node.LastIndex() == committed {
			committed, uncommittedFor = g.Node.CommitIndex(), 0
		}
		if now := g.Node.Carried(); now != carried {
			carried, uncommittedFor = now, 0
		}
		term, onDisk := g.Node.LeadingTerm(), g.Node.DiskHealth() == wire.DiskHealth_DISK_HEALTH_STALLED
		if term == 0 {
			uncommittedFor = 0
		} else if (onDisk || uncommittedFor >= commitSteps) && g.othersSuffice(ctx) {
			g.Logger.Warn("giving up the leadership, since this master cannot log entries and the others seem well",
				"term", term, "disk_stalled", onDisk)
			g.Node.Resign(term)
		}
	}
}

// othersSuffice reports whether the other voters whose disks are well make a majority. If they
// do not, as when all share one slow disk, an election would only turn slow service into none.
func (g *Group) othersSuffice(ctx context.Context) bool {
	voters := slices.DeleteFunc(g.Node.Members(), func(m *wire.Member) bool { return !m.Voter })
	needed := len(voters)/2 + 1
	others := slices.DeleteFunc(voters, func(m *wire.Member) bool { return m.Id == g.Node.Member() })
	for _, role := range g.ask(ctx, wire.Addresses(others)) {
		if find(others, role.GetMember()) != nil && role.Disk == wire.DiskHealth_DISK_HEALTH_WELL {
			needed--
		}
	}
	return needed <= 0
}
