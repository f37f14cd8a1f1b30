// Package httpserve holds what the project's HTTP servers share: their time
// limits, and replies that no browser takes for a page.
package httpserve

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"time"
)

// Timeout bounds the reading of a request, and again the writing of its reply.
const Timeout = 30 * time.Second

// Start takes over listener and serves it in the background, until the server is closed.
func Start(listener net.Listener, handler http.Handler) *http.Server {
	server := &http.Server{Handler: handler, ReadTimeout: Timeout, WriteTimeout: Timeout}
	go func() { _ = server.Serve(listener) }()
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
