// Package masterlink makes a client's calls to whichever master leads.
//
// Every call can be repeated safely. A call that fails puts the leader in doubt,
// which starts a search: each known member is asked, again and again, until one says
// that it serves. The call is then made again there.
//
// Calls do not each have to time out on a frozen leader. The heartbeat has a short
// timeout, so it starts the search, and finding another leader breaks off all calls
// to the old one.
//
// A leader that this host cannot reach is called through a follower; see relay.go.
package masterlink

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	// attemptTimeout gives up on one connection, in case it alone is broken.
	attemptTimeout = 3 * time.Second
	// retryPause keeps a call that fails at once from spinning. It doubles up to slowPoll, since each attempt
	// starts a search, which dials every master.
	retryPause = 20 * time.Millisecond
	// queueTimeouts is how many times its timeout a call may wait for a lane, while those before it are being answered.
	queueTimeouts = 3
)

var (
	// ErrUnavailable reports that no leader answered. A change may have taken effect.
	ErrUnavailable = errors.New("no master answers")
	// ErrNoSession reports that the session has ended, and that the call had no effect.
	ErrNoSession = errors.New("the session has ended")
	// ErrInvalid reports a request that the master refuses.
	ErrInvalid = errors.New("invalid argument")
	// ErrClosed reports a call on a closed Caller.
	ErrClosed = errors.New("the client is closed")
)

// Caller is safe for concurrent use.
type Caller struct {
	seeds   []string
	timeout time.Duration
	dialer  socket.Dialer
	life    context.Context
	end     context.CancelFunc
	lanes   *socket.Pool[*lane]
	beats   *socket.Pool[*beatLine]

	mu      sys.Mutex
	members []string // as the last leader listed them
	leader  *leader  // the last one found, or nil
	search  *search  // nil unless the leader is in doubt
	beating *leader  // the one that answered the last heartbeat, or nil if that failed
	detour  detour
	// interval is what the last answer to a heartbeat gave as the time until the next.
	interval time.Duration
}

// New returns a Caller of the group that has a member at any of the addresses. It
// does no I/O. A call fails once it has gone unanswered for timeout; see do. Until the first
// leader is found, it also fails with socket.ErrDenied as soon as most of the masters
// have refused the dialer's credentials.
func New(addresses []string, timeout time.Duration, dialer socket.Dialer) *Caller {
	c := &Caller{seeds: addresses, timeout: min(timeout, math.MaxInt64/(2*queueTimeouts)), dialer: dialer}
	c.life, c.end = context.WithCancel(context.Background())
	// A master takes any numbering. The highest lane comes first because master/golden_test.go's folder was written that way.
	c.lanes = socket.NewPool(wire.MaxLanes, func(made int) *lane { return &lane{number: uint32(wire.MaxLanes - 1 - made)} })
	c.beats = socket.NewPool(1, func(int) *beatLine { return &beatLine{} })
	return c
}

// operator is set in a process that is an operator's tool.
var operator atomic.Bool

// ActAsOperator lets this process's clients join a master that has as many as it has room for. The master
// has only a few places for such clients, so it is for tools that soon leave again.
func ActAsOperator() { operator.Store(true) }

// Close ends the calls in flight and closes the connections.
func (c *Caller) Close() { c.end() }

// Connect waits for a leader, and returns the address of this host that reaches it.
func (c *Caller) Connect(ctx context.Context) (localHost string, err error) {
	err = c.do(ctx, func(ld *leader, _ time.Time) error {
		localHost = ld.localHost
		return nil
	})
	return localHost, err
}

// Offers reports whether the leader that was found last has a feature. The next may differ,
// so a request that counts on a feature must be harmless to a master without it.
func (c *Caller) Offers(feature wire.Feature) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.leader != nil && c.leader.role.Offers(feature)
}

// do repeats attempt until a leader accepts or refuses it, or the timeout has passed.
//
// An attempt must end by the deadline that it is given, or within attemptTimeout if that is later. A
// call whose first attempt has used up its time gets a second, since that one connection may have
// been broken, or this process frozen. So no call outlasts the timeout by more than two attempts.
func (c *Caller) do(ctx context.Context, attempt func(ld *leader, deadline time.Time) error) error {
	return c.doFrom(ctx, nil, attempt)
}

// doFrom is do, but makes its first attempt with ld, if that is not nil, even while it is in doubt.
func (c *Caller) doFrom(ctx context.Context, ld *leader, attempt func(ld *leader, deadline time.Time) error) (err error) {
	began := time.Now()
	deadline := began.Add(c.timeout)
	for first, pause := true, retryPause; ; first = false {
		if !first || ld == nil {
			if ld, err = c.awaitLeader(ctx, deadline); err != nil {
				return err
			}
		}
		err = attempt(ld, deadline)
		switch {
		case err == nil || errors.Is(err, ErrNoSession) || errors.Is(err, ErrInvalid):
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		}
		took := time.Since(began)
		c.doubt(ld, took >= attemptTimeout)
		switch {
		case first:
			deadline = noSoonerThan(deadline, min(c.timeout, attemptTimeout))
		case time.Until(deadline) <= 0:
			return c.unavailable(err)
		default:
			select {
			case <-time.After(min(pause-took, time.Until(deadline))):
			case <-ctx.Done():
			case <-c.life.Done():
			}
			pause = min(2*pause, slowPoll)
		}
		began = time.Now()
	}
}

// noSoonerThan puts a deadline off until d from now, if it is earlier than that.
func noSoonerThan(deadline time.Time, d time.Duration) time.Time {
	return deadline.Add(max(0, d-time.Until(deadline)))
}

func (c *Caller) unavailable(cause error) error {
	if errors.Is(cause, socket.ErrDenied) || errors.Is(cause, socket.ErrFull) || errors.Is(cause, errStalled) || errors.Is(cause, errQueued) ||
		errors.Is(cause, errUnformed) {
		return fmt.Errorf("%w at %v: %w", ErrUnavailable, c.seeds, cause)
	}
	return fmt.Errorf("%w at %v: %w; start mooncake_master there, or check the address and the network",
		ErrUnavailable, c.seeds, cause)
}

// refused turns the status of a reply into an error, which is nil for OK.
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
func (c *Caller) Control(ctx context.Context, call func(context.Context, wire.ControlClient) error) error {
	return c.do(ctx, func(ld *leader, _ time.Time) error { return ld.call(ctx, attemptTimeout, call) })
}

// Leader returns the leader's address and its role as of now.
func (c *Caller) Leader(ctx context.Context) (address string, role *wire.Role, err error) {
	err = c.do(ctx, func(ld *leader, _ time.Time) (err error) {
		if role, _, err = ld.askRole(ctx); err == nil && !role.Serving {
			err = errors.New("the leader has stepped down")
		}
		if address = ld.address; ld.relayed {
			address = ownAddress(role)
		}
		return err
	})
	return address, role, err
}

func (ld *leader) call(ctx context.Context, timeout time.Duration, call func(context.Context, wire.ControlClient) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if operator.Load() {
		ctx = metadata.AppendToOutgoingContext(ctx, wire.OperatorHeader, "1")
	}
	result := status.Convert(call(ctx, wire.NewControlClient(ld.control)))
	return refused(result.Code(), result.Message())
}
