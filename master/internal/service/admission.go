// This file refuses the clients for which the master would have no descriptors. The limit is on sessions and
// not on connections, because sessions outlive a leader: no newcomer can take the place of a client that
// is looking for the next one.

package service

import (
	"context"
	"fmt"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

// operatorSessions is how many sessions beyond the limit an operator's tools may open.
const operatorSessions = 8

// admission counts the sessions that are being opened, which the state does not show yet.
type admission struct {
	*Service
	limit int
	// These are guarded by the service's lock.
	opening int
	opened  sync.Cond // tells that opening has fallen to 0
}

// LimitClients returns an interceptor that refuses to open a session while limit clients have one.
func (s *Service) LimitClients(limit int) grpc.UnaryServerInterceptor {
	a := &admission{Service: s, limit: limit}
	a.opened.L = &s.mu
	return func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if open, ok := request.(*wire.OpenSessionRequest); ok {
			operator := len(metadata.ValueFromIncomingContext(ctx, wire.OperatorHeader)) > 0
			if err := a.enter(ctx, open, operator); err != nil {
				return nil, toStatus(err)
			}
			defer a.leave()
		}
		return handle(ctx, request)
	}
}

// enter lets a request go on to open its session, or refuses it. Unless it fails, the caller must call leave.
func (a *admission) enter(ctx context.Context, request *wire.OpenSessionRequest, operator bool) error {
	limit := a.limit
	if operator {
		limit += operatorSessions
	}
	for !a.enterIfRoom(limit) {
		entered := false
		// A refusal is final, so it must come from a leader under its lease.
		err := a.read(func(l *state.Leader, _ sys.Time) (bool, error) {
			others := rivals(l, request)
			if others >= limit {
				return true, fmt.Errorf("the master has %d clients, and its limit of open files leaves room for no more; "+
					"close some, or raise ulimit -n on every master to four times the number of clients", others)
			}
			if entered = others+a.opening < limit; entered {
				a.opening++
			}
			return true, nil
		})
		if err != nil || entered {
			return err
		}
		// The sessions that are being opened may fail, or be counted twice by now. Their outcome decides.
		a.mu.Lock()
		if a.opening > 0 {
			a.opened.Wait()
		}
		a.mu.Unlock()
		if ctx.Err() != nil {
			return ErrNotLeader // The client has gone, or will ask again.
		}
	}
	return nil
}

// enterIfRoom is the quick way in. It overcounts, since the state keeps a session for a while after its end.
func (a *admission) enterIfRoom(limit int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	room := a.state.SessionCount()+a.opening < limit
	if room {
		a.opening++
	}
	return room
}

func (a *admission) leave() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.opening--; a.opening == 0 {
		a.opened.Broadcast()
	}
}

// rivals counts the live sessions that would remain beside the one that request opens. That leaves out the
// session which an earlier attempt has opened, and those of a dead process whose port the client has taken over.
func rivals(l *state.Leader, request *wire.OpenSessionRequest) (count int) {
	for c := range l.Sessions() {
		id := c.Identity()
		displaced := request.Displace && id.Name == request.Name && id.Nonce>>32 != request.Nonce>>32
		if c.EndedIn() == 0 && id.Nonce != request.Nonce && !displaced {
			count++
		}
	}
	return count
}
