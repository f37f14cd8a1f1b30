// Package httpserve holds what the project's HTTP servers share: who may use
// them, their limits, and replies that no browser takes for a page.
package httpserve

import (
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/socket"
)

const (
	// Timeout bounds the reading of a request, the writing of its reply, and the wait for the next.
	Timeout = 30 * time.Second
	// headTimeout bounds the part of a request that comes before its sender is known.
	headTimeout = 10 * time.Second
	// maxStreams bounds the requests that one HTTP/2 connection has under way.
	maxStreams = 100
)

// Start takes over listener and serves it in the background, until the server is closed.
// All but the open routes are for those whom sec admits.
func Start(listener net.Listener, handler http.Handler, sec socket.Security, log *slog.Logger) *http.Server {
	socket.WarnIfOpen(sec, listener.Addr(), log)
	return start(listener, handler, sec, log)
}

// StartOpen is Start for a handler that has open routes only.
func StartOpen(listener net.Listener, handler http.Handler, sec socket.Security) *http.Server {
	return start(listener, handler, sec, slog.New(slog.DiscardHandler))
}

func start(listener net.Listener, handler http.Handler, sec socket.Security, log *slog.Logger) *http.Server {
	server := &http.Server{Handler: guarded(handler, sec, log), ConnContext: withConn, ErrorLog: observe.StandardLog(log, "the HTTP server has a fault"),
		ReadHeaderTimeout: headTimeout, ReadTimeout: Timeout, WriteTimeout: Timeout,
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, WriteByteTimeout: Timeout}}
	// HTTP/2 is for gRPC. To the server it is always unencrypted, since the listener sees to TLS.
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(newListener(listener, sec)) }()
	return server
}

// Begin sends the head of a reply.
func Begin(w http.ResponseWriter, code int, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
}

// Text replies with plain text.
func Text(w http.ResponseWriter, code int, text string) {
	Begin(w, code, "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, text)
}

// JSON replies with value.
func JSON(w http.ResponseWriter, code int, value any) {
	Begin(w, code, "application/json")
	_ = json.NewEncoder(w).Encode(value)
}
