// Package masterlink makes a client's calls to whichever master leads.
//
// Every call can be repeated safely, so one that fails is simply made again,
// with the leader that a search finds. Calls do not time a frozen leader out one
// by one: the heartbeat's short timeout starts the search, and finding another
// leader breaks off the calls to the old one.
package masterlink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/internal/guard"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/security"
)

const (
	// attemptTimeout gives up on one connection, in case it alone is broken.
	attemptTimeout   = 3 * time.Second
	heartbeatTimeout = 500 * time.Millisecond
	retryPause       = 20 * time.Millisecond
)

var (
	// ErrUnavailable reports that no leader answered. A change may have taken effect.
	ErrUnavailable = errors.New("no master answers")
	// ErrNoSession reports that the session has ended, and that the call had no effect.
	ErrNoSession = errors.New("the session has ended")
	// ErrInvalid reports a request that the master refuses.
	ErrInvalid = errors.New("invalid argument")
	// ErrClosed reports a call on a closed link.
	ErrClosed = errors.New("the client is closed")
)

// Link is safe for concurrent use.
type Link struct {
	seeds    []string
	timeout  time.Duration
	security security.Config
	life     context.Context
	end      context.CancelFunc
	// places has an item for each lane in use.
	places chan struct{}

	mu      sync.Mutex
	members []string // as the last leader listed them
	leader  *leader  // the last one found, or nil
	search  *search  // nil unless the leader is in doubt
	idle    []*lane  // the last used last, so that a light client keeps one open
}

// New returns a link to the group that has a member at any of the addresses. It
// does no I/O. A call fails once it has looked for a leader for timeout, or with
// guard.ErrDenied as soon as most of the masters have refused its first contact.
func New(addresses []string, timeout time.Duration, sec security.Config) *Link {
	l := &Link{seeds: addresses, timeout: timeout, security: sec, places: make(chan struct{}, pb.MaxLanes)}
	l.life, l.end = context.WithCancel(context.Background())
	for number := range uint32(pb.MaxLanes) {
		l.idle = append(l.idle, &lane{number: number})
	}
	return l
}

// Close ends the calls in flight and closes the connections.
func (l *Link) Close() { l.end() }

type patienceKey struct{}

// ConnectWithin bounds Connect alone, for a caller whose later steps may rightly take long.
func ConnectWithin(ctx context.Context, patience time.Duration) context.Context {
	return context.WithValue(ctx, patienceKey{}, patience)
}

// Connect waits for a leader, and returns the address of this host that reaches it.
func (l *Link) Connect(ctx context.Context) (localHost string, err error) {
	if patience, bounded := ctx.Value(patienceKey{}).(time.Duration); bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	err = l.do(ctx, func(ld *leader) error {
		localHost = ld.localHost
		return nil
	})
	return localHost, err
}

// do repeats attempt until it gets an answer, good or bad.
func (l *Link) do(ctx context.Context, attempt func(*leader) error) error {
	var firstFailure time.Time
	for {
		ld, err := l.awaitLeader(ctx)
		if err != nil {
			return err
		}
		err = attempt(ld)
		switch {
		case err == nil || errors.Is(err, ErrNoSession) || errors.Is(err, ErrInvalid):
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		}
		l.doubt(ld)
		switch {
		case firstFailure.IsZero():
			firstFailure = time.Now()
		case time.Since(firstFailure) >= l.timeout:
			return l.unavailable(err)
		default:
			time.Sleep(retryPause)
		}
	}
}

func (l *Link) unavailable(cause error) error {
	if errors.Is(cause, guard.ErrDenied) {
		return fmt.Errorf("%w at %v: %w", ErrUnavailable, l.seeds, cause)
	}
	return fmt.Errorf("%w at %v: %w; start mooncake_master there, or check the address and the network",
		ErrUnavailable, l.seeds, cause)
}

func refused(code codes.Code, reason string) error {
	switch code {
	case codes.OK:
		return nil
	case codes.NotFound:
		return ErrNoSession
	case codes.InvalidArgument, codes.ResourceExhausted: // gRPC's word for a message that is too large
		return fmt.Errorf("%w: %s", ErrInvalid, reason)
	default:
		return errors.New(reason)
	}
}

// Control makes a gRPC call.
func (l *Link) Control(ctx context.Context, call func(context.Context, pb.ControlClient) error) error {
	return l.do(ctx, func(ld *leader) error { return ld.call(ctx, attemptTimeout, call) })
}

// Heartbeat is a call with a short timeout, which notices a silent leader for all others.
func (l *Link) Heartbeat(ctx context.Context, request *pb.HeartbeatRequest) (reply *pb.HeartbeatReply, err error) {
	timeout := heartbeatTimeout
	err = l.do(ctx, func(ld *leader) error {
		// Growing, so that a master which is merely slow is heard in the end.
		defer func() { timeout = min(timeout+heartbeatTimeout, attemptTimeout) }()
		return ld.call(ctx, timeout, func(ctx context.Context, c pb.ControlClient) (err error) {
			reply, err = c.Heartbeat(ctx, request)
			return err
		})
	})
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.members = reply.Masters
	}
	return reply, err
}

// Leader returns the leader's address and its role as of now.
func (l *Link) Leader(ctx context.Context) (address string, role *pb.Role, err error) {
	err = l.do(ctx, func(ld *leader) (err error) {
		address = ld.address
		if role, _, err = AskRole(ctx, address, l.security); err == nil && !role.Serving {
			err = errors.New("the leader has stepped down")
		}
		return err
	})
	return address, role, err
}

func (ld *leader) call(ctx context.Context, timeout time.Duration, call func(context.Context, pb.ControlClient) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result := status.Convert(call(ctx, pb.NewControlClient(ld.control)))
	return refused(result.Code(), result.Message())
}
