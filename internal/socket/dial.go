package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
)

// Network makes connections. A *net.Dialer is the real one; tests give one in memory.
type Network interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Dialer holds what a process needs to connect to others. Its zero value uses TCP, without credentials.
type Dialer struct {
	Security Security
	// Network is nil for the host's own.
	Network Network
	// Redial, if above 0, is how long a first attempt to connect may take before it gives way to a second. The kernel
	// repeats a lost SYN only after a second, which is all the time that some callers have.
	Redial time.Duration
}

// Dial connects to addr and asks for protocol p. The context bounds both steps.
func (d Dialer) Dial(ctx context.Context, addr string, p Protocol) (net.Conn, error) {
	raw, err := d.connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(longAgo) })
	host, _, _ := net.SplitHostPort(addr)
	conn, err := enter(raw, host, p, d.Security)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("greet %s: %w", addr, err)
	}
	return conn, nil
}

func (d Dialer) connect(ctx context.Context, addr string) (net.Conn, error) {
	if d.Redial > 0 {
		first, cancel := context.WithTimeout(ctx, d.Redial)
		defer cancel()
		var failure net.Error
		if conn, err := d.attempt(first, addr); !errors.As(err, &failure) || !failure.Timeout() {
			return conn, err
		}
	}
	return d.attempt(ctx, addr)
}

func (d Dialer) attempt(ctx context.Context, addr string) (net.Conn, error) {
	if d.Network != nil {
		return d.Network.DialContext(ctx, "tcp", addr)
	}
	return sys.Dial(ctx, addr)
}

// Dial is Dialer.Dial on the host's own network.
func Dial(ctx context.Context, addr string, p Protocol, sec Security) (net.Conn, error) {
	return Dialer{Security: sec}.Dial(ctx, addr, p)
}

// longAgo, as a deadline, interrupts a connection's calls at once.
var longAgo = time.Unix(1, 0)
