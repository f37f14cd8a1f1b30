// Package group decides who the members are.
//
// A member is its data folder, not its address. Each is given the addresses of
// its peers and finds its own among them by asking who answers there. If all of
// them are new, one founds the group; otherwise each asks the leader to join,
// which changes nothing for one that is a member already.
package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	stepInterval = 100 * time.Millisecond
	askTimeout   = 500 * time.Millisecond
	joinTimeout  = 3 * time.Second
	// complainEvery spaces out the reports of what a member waits for.
	complainEvery = 5 * time.Second
)

// ErrRefused reports a change of members that must not be made.
var ErrRefused = errors.New("refused")

// Node is what a Group needs of its member's Raft node. See node.Node for the methods.
type Node interface {
	Member() string
	Members() []*wire.Member
	Found(ctx context.Context, members []*wire.Member) error
	SetMember(ctx context.Context, m *wire.Member) error
	RemoveMember(ctx context.Context, id string) error
	Dialer() socket.Dialer
	DiskHealth() wire.DiskHealth
	LastIndex() uint64
	CommitIndex() uint64
	Carried() uint64
	LeadingTerm() uint64
	Resign(term uint64)
}

// Group is one member's view of its group.
type Group struct {
	Node Node
	// Peers is sorted, and empty for a master that was given none.
	Peers []string
	// StartsEmpty is set for a master that discards its folder at each start, and so must stay alone.
	StartsEmpty bool
	// Role is what this member would tell another.
	Role func() *wire.Role
	// Fail is told when this member must stop.
	Fail   func(error)
	Logger *slog.Logger

	// vouched is set once this master knows that its peers are not another cluster.
	vouched atomic.Bool
	// changing is held, by sending to it, while the leader changes the members.
	changing chan struct{}
	once     sys.Once // makes changing
}

// MayServe is false while this master might be a stranger among its peers. A master
// started on the folder of a lone master elects itself. If its peers are another cluster,
// their clients would take it for their leader.
func (g *Group) MayServe() bool {
	members := g.Node.Members()
	alone := len(members) == 1 && members[0].Id == g.Node.Member()
	return !alone || len(g.Peers) == 0 || g.vouched.Load()
}

// Run takes this member into its group and, whenever it leads, gives a vote to
// those that have caught up.
func (g *Group) Run(ctx context.Context) {
	ticker := time.NewTicker(stepInterval)
	defer ticker.Stop()
	for placed, complained := len(g.Peers) == 0, time.Now(); ; {
		if !placed {
			err := g.takePlace(ctx)
			switch {
			case err == nil:
				placed = true
				g.vouched.Store(true) // It must go on serving if all the others are removed.
			case errors.Is(err, ErrRefused):
				g.Fail(err)
				return
			case time.Since(complained) > complainEvery:
				g.Logger.Warn("this master has not yet taken its place in the group", "why", err)
				complained = time.Now()
			}
		}
		g.promote(ctx)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// ask returns the role of the master at each address, or nil where none answers.
func (g *Group) ask(ctx context.Context, addresses []string) []*wire.Role {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	roles := make([]*wire.Role, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			var err error
			if roles[i], _, err = masterlink.AskRole(ctx, address, g.Node.Dialer()); errors.Is(err, socket.ErrDenied) {
				g.Logger.Warn("this master and another do not accept each other", "error", err)
				<-ctx.Done() // It counts as silent, and so is asked less often.
			}
		})
	}
	asking.Wait()
	return roles
}

// addressOf returns the address at which a member answered, or "".
func addressOf(id string, addresses []string, roles []*wire.Role) string {
	if i := slices.IndexFunc(roles, func(role *wire.Role) bool { return role.GetMember() == id }); i >= 0 {
		return addresses[i]
	}
	return ""
}

// isNew reports whether a master has never been in a group. One that does not answer counts as new.
func isNew(role *wire.Role) bool { return role.GetLastIndex() == 0 }

// takePlace makes one attempt to found or join the group. An error other than ErrRefused
// says what this master is waiting for.
func (g *Group) takePlace(ctx context.Context) error {
	roles, self := g.ask(ctx, g.Peers), g.Role()
	if addressOf(self.Member, g.Peers, roles) == "" {
		return fmt.Errorf("none of %v leads to this master; put its own address in --peers too", g.Peers)
	}
	if !slices.ContainsFunc(roles, func(role *wire.Role) bool { return !isNew(role) }) {
		return g.found(ctx, roles)
	}
	if !g.MayServe() {
		if err := g.allAnswer(roles); err != nil {
			return err
		}
		for i, role := range roles {
			if role.Member != self.Member && !isNew(role) {
				return fmt.Errorf("%w: this master's data folder is that of a lone master, and %s has the state of "+
					"another cluster. Neither is touched; start the one that is to join with an empty --data_dir", ErrRefused, g.Peers[i])
			}
		}
		g.vouched.Store(true)
	}
	masters := masterlink.New(g.guides(self, roles), joinTimeout, g.Node.Dialer())
	defer masters.Close()
	err := masters.Control(ctx, func(ctx context.Context, leader wire.ControlClient) error {
		_, err := leader.Join(ctx, &wire.JoinRequest{Member: self.Member, Peers: g.Peers})
		return err
	})
	if errors.Is(err, masterlink.ErrInvalid) {
		// Pass on the leader's reason, without the prefixes that it gained on its way here.
		_, reason, _ := strings.Cut(err.Error(), masterlink.ErrInvalid.Error()+": ")
		return fmt.Errorf("%w by the leader: %s", ErrRefused, strings.TrimPrefix(reason, ErrRefused.Error()+": "))
	}
	return err
}

// guides lists the peers to ask for the leader. It leaves this master out unless it
// leads or no other has state: with another group's folder, it would point to that group.
func (g *Group) guides(self *wire.Role, roles []*wire.Role) (addresses []string) {
	for i, role := range roles {
		if role.GetMember() != self.Member && !isNew(role) {
			addresses = append(addresses, g.Peers[i])
		}
	}
	if len(addresses) == 0 || self.Serving {
		return g.Peers
	}
	return addresses
}

func (g *Group) allAnswer(roles []*wire.Role) error {
	if i := slices.Index(roles, nil); i >= 0 {
		return fmt.Errorf("%s does not answer, and a new group needs all of its members; start it", g.Peers[i])
	}
	return nil
}

// found starts the group, if this member is the first of the peers. It needs every peer: a
// silent one may have a group's state, and a second group beside it would give
// clients two truths.
func (g *Group) found(ctx context.Context, roles []*wire.Role) error {
	if err := g.allAnswer(roles); err != nil {
		return err
	}
	var members []*wire.Member
	for i, role := range roles {
		if !slices.Equal(role.Peers, g.Peers) {
			return fmt.Errorf("%s was given the peers %v, and this master %v; give all the same --peers", g.Peers[i], role.Peers, g.Peers)
		}
		if first := addressOf(role.Member, g.Peers, roles); first != g.Peers[i] {
			return fmt.Errorf("%w: %s and %s are the same master; list each once in --peers", ErrRefused, first, g.Peers[i])
		}
		members = append(members, &wire.Member{Id: role.Member, Address: g.Peers[i]})
	}
	if members[0].Id != g.Node.Member() {
		return fmt.Errorf("%s has yet to found the group", g.Peers[0])
	}
	g.vouched.Store(true)
	g.Logger.Info("founding a group", "members", g.Peers)
	return g.Node.Found(ctx, members)
}
