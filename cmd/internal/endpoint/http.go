// Package endpoint has what a client may serve beside its segment: its own /health
// and /metrics, and the port at which setup_dummy finds a holder.
package endpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/security"
)

// DefaultHTTPPort is the port of the routes.
const DefaultHTTPPort = 9300

// pingTimeout is how long a request waits for the master.
const pingTimeout = 2 * time.Second

// ServeHTTP listens on address, and serves c's routes until the result is closed.
func ServeHTTP(address string, c *client.Client, sec security.Config) (io.Closer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("the client's HTTP server: %w; give each client on a host a port of its own", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, r *http.Request) {
		if h := check(r.Context(), c); h == healthy {
			httpserve.JSON(w, http.StatusOK, h)
		} else {
			httpserve.JSON(w, http.StatusServiceUnavailable, h)
		}
	})
	mux.Handle("GET /metrics", observe.MetricsHandler(c.Collector(), observe.Collector(func(s observe.Sink) {
		s.Flag("mooncake_client_healthy", "1 if the master answers this client, else 0.", check(context.Background(), c) == healthy)
	})))
	return httpserve.StartOpen(listener, mux, sec), nil
}

// health carries the code that Python's health_check returns.
type health struct {
	Status string `json:"status"`
	Code   int    `json:"code"`
}

var healthy = health{"healthy", 0}

func check(ctx context.Context, c *client.Client) health {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	switch err := c.Ping(ctx); {
	case err == nil:
		return healthy
	case errors.Is(err, client.ErrClosed):
		return health{"not_initialized", 1}
	}
	return health{"master_unreachable", 2}
}
