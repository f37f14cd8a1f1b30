package masterlink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/guard"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/security"
)

// A search asks each member again and again: quickly while an election may be
// about to end, and slowly through a long outage.
const (
	fastPoll   = 25 * time.Millisecond
	slowPoll   = 250 * time.Millisecond
	deniedPoll = time.Second // The master logs each.
	fastPeriod = 3 * time.Second
)

// leader is a member that said it serves.
type leader struct {
	address   string
	security  security.Config
	term      uint64
	localHost string
	// reign ends when another leader is found, and closes the connections to this one.
	reign    context.Context
	endReign context.CancelFunc

	control     *grpc.ClientConn
	keepControl func() bool // stops the end of the reign from closing it
}

// search is shared by all the calls that wait for a leader.
type search struct {
	began    time.Time
	security security.Config
	found    chan struct{}
	failure  atomic.Pointer[error] // the latest

	// A link that never had a leader gives up once most of those asked have denied it.
	// Later a denial is an outage like any other, as while the token is changed.
	asked, denials atomic.Int32
	denied         context.Context
	deny           context.CancelCauseFunc
}

// awaitLeader returns a leader that is not in doubt. Once a search has outlasted
// the timeout, calls fail at once, so that an outage does not stall each of them.
func (l *Link) awaitLeader(ctx context.Context) (*leader, error) {
	for l.life.Err() == nil {
		l.mu.Lock()
		if l.leader == nil {
			l.startSearch()
		}
		ld, s := l.leader, l.search
		l.mu.Unlock()
		if s == nil {
			return ld, ctx.Err()
		}
		select {
		case <-s.found:
		case <-s.denied.Done():
			return nil, context.Cause(s.denied)
		case <-l.life.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(max(retryPause, l.timeout-time.Since(s.began))):
			return nil, l.unavailable(*s.failure.Load())
		}
	}
	return nil, ErrClosed
}

// doubt starts a search, unless one has ended since ld was found.
func (l *Link) doubt(ld *leader) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leader == ld {
		l.startSearch()
	}
}

func (l *Link) startSearch() {
	if l.search != nil {
		return
	}
	s, silence := &search{began: time.Now(), security: l.security, found: make(chan struct{})}, errors.New("no reply")
	s.failure.Store(&silence)
	if s.denied, s.deny = context.WithCancelCause(context.Background()); l.leader != nil {
		s.denied = context.Background()
	}
	l.search = s
	ctx, cancel := context.WithCancel(l.life)
	asked := map[string]bool{}
	var ask func(addresses []string) // with l.mu held
	ask = func(addresses []string) {
		var fresh []string
		for _, address := range addresses {
			if !asked[address] {
				asked[address], fresh = true, append(fresh, address)
			}
		}
		s.asked.Add(int32(len(fresh)))
		for _, address := range fresh {
			go s.poll(ctx, address, func(role *pb.Role, localHost string) {
				l.mu.Lock()
				defer l.mu.Unlock()
				ask(pb.Addresses(role.Members))
				if role.Serving && l.search == s {
					l.follow(&leader{address: address, security: l.security, term: role.Term, localHost: localHost})
					l.members, l.search = pb.Addresses(role.Members), nil
					close(s.found)
					cancel()
				}
			})
		}
	}
	ask(slices.Concat(l.seeds, l.members))
}

// poll asks one address for its role until ctx ends. Each connection resolves the name anew.
func (s *search) poll(ctx context.Context, address string, heard func(role *pb.Role, localHost string)) {
	for counted := false; ctx.Err() == nil; {
		role, localHost, err := AskRole(ctx, address, s.security)
		if err == nil {
			heard(role, localHost)
			err = fmt.Errorf("%s is starting, or its group has no majority", address)
		}
		s.failure.Store(&err)
		pause := fastPoll
		if time.Since(s.began) > fastPeriod {
			pause = slowPoll
		}
		if errors.Is(err, guard.ErrDenied) {
			if !counted && 2*s.denials.Add(1) > s.asked.Load() {
				s.deny(err)
			}
			counted, pause = true, deniedPoll
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// AskRole asks the master at an address for its role, on a connection of its own.
// It also returns the address of this host that reached it.
func AskRole(ctx context.Context, address string, sec security.Config) (role *pb.Role, localHost string, err error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	conn, err := door.Dial(ctx, address, door.Lane, sec)
	if err != nil {
		return nil, "", err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	reply, err := exchange(pb.NewFramer(conn), &pb.Request{})
	if err != nil {
		return nil, "", err
	}
	if reply.Role == nil {
		return nil, "", fmt.Errorf("%s did not give its role", address)
	}
	localHost, _, err = net.SplitHostPort(conn.LocalAddr().String())
	return reply.Role, localHost, err
}

// follow makes ld the leader. If it is the same as before, the calls on its lanes
// go on, since they may only be slow. The gRPC connection is always replaced:
// it may be what failed, and a new one starts without gRPC's back-off.
func (l *Link) follow(ld *leader) {
	old := l.leader
	if old != nil && old.keepControl() {
		_ = old.control.Close()
	}
	if old != nil && old.address == ld.address && old.term == ld.term {
		ld.reign, ld.endReign = old.reign, old.endReign
	} else {
		if old != nil {
			old.endReign()
		}
		ld.reign, ld.endReign = context.WithCancel(l.life)
	}
	// This fails only on options that are wrong, and these are constant.
	ld.control, _ = grpc.NewClient("passthrough:///master", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(pb.MaxControlReply)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return door.Dial(ctx, ld.address, door.Control, ld.security)
		}))
	ld.keepControl = context.AfterFunc(ld.reign, func() { _ = ld.control.Close() })
	l.leader = ld
}
