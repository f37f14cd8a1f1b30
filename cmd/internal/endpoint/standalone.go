// This file lets a process join the store beside a mooncake_client on
// its host, knowing only that holder's port. The process learns the holder's
// settings and becomes a client of its own, without a segment, so its bytes
// reach the holder over shared memory and pass through no one else.
//
// After the greeting, the holder writes one JSON object and closes the connection.

package endpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/security"
)

// DefaultStandalonePort is where mooncake_client answers.
const DefaultStandalonePort = 50052

const (
	timeout  = 10 * time.Second
	maxReply = 1 << 20
)

type reply struct {
	Masters  []string `json:"masters"`
	Tenant   string   `json:"tenant"`
	Protocol string   `json:"protocol"`
	Devices  []string `json:"devices"`
	Segment  string   `json:"segment"`
}

// ServeStandalone takes over listener, and answers for the holder of the named segment,
// which was opened with config.
func ServeStandalone(listener net.Listener, config client.Config, segment string, log *slog.Logger) *socket.Server {
	r := reply{config.Masters, config.Tenant, config.Engine.Protocol, config.Engine.Devices, segment}
	return socket.Serve(listener, socket.Handlers{socket.ProtoStandalone: func(conn net.Conn) {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(timeout))
		_ = json.NewEncoder(conn).Encode(r) // The asker reports a failure.
	}}, config.Engine.Security, log)
}

// AskStandalone returns the settings with which to join beside the holder at address, and
// the segment that puts should prefer. Its error matches client.ErrUnavailable
// if a later try may succeed, and client.ErrInvalid if none will.
func AskStandalone(ctx context.Context, address string, sec security.Config) (config client.Config, segment string, err error) {
	address = strings.TrimSpace(address)
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
		return config, "", fmt.Errorf("%w: %q is not a mooncake_client's address; write host:port, as in 127.0.0.1:%d",
			client.ErrInvalid, address, DefaultStandalonePort)
	}
	r, err := ask(ctx, address, sec)
	switch {
	case errors.Is(err, client.ErrDenied):
		return config, "", fmt.Errorf("%w: %w", client.ErrInvalid, err)
	case errors.Is(err, socket.ErrIncompatible):
		return config, "", fmt.Errorf("%w: %w; give the --port of a mooncake_client", client.ErrInvalid, err)
	case err != nil:
		return config, "", silentError{address, err}
	}
	// Nobody dials a client that has no segment.
	paths := engine.Config{Host: "127.0.0.1:0", Protocol: r.Protocol, Devices: r.Devices, Security: sec}
	return client.Config{Masters: r.Masters, Tenant: r.Tenant, Engine: paths}, r.Segment, nil
}

func ask(ctx context.Context, address string, sec security.Config) (r reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := socket.Dial(ctx, address, socket.ProtoStandalone, sec)
	if err != nil {
		return r, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err = json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&r)
	return r, err
}

// silentError matches client.ErrUnavailable without its text, which blames the master.
type silentError struct {
	address string
	cause   error
}

func (e silentError) Error() string {
	return fmt.Sprintf("no mooncake_client answers at %s (%v); start one, and check that it has reached its master", e.address, e.cause)
}

func (e silentError) Unwrap() []error { return []error{e.cause, client.ErrUnavailable} }
