// Package web serves a master's HTTP routes.
package web

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/mooncake/mooncake/master/internal/service"
)

// Handler serves the routes of the metrics port.
func Handler(s *service.Service) http.Handler {
	mux := http.NewServeMux()
	// A probe of liveness must not fail because another member is down.
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, r *http.Request) { serveHealth(w, r, s, http.StatusOK) })
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, r *http.Request) { serveHealth(w, r, s, http.StatusServiceUnavailable) })
	mux.HandleFunc("GET /get_all_segments", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		// Engines wait until the body is not empty.
		for _, seg := range s.Stats().Segments {
			_, _ = io.WriteString(w, seg.Name+"\n")
		}
	})
	return mux
}

type health struct {
	Status  string `json:"status"`
	Role    string `json:"role"`
	HAState string `json:"ha_state"`
	Ready   bool   `json:"service_ready"`
}

func serveHealth(w http.ResponseWriter, r *http.Request, s *service.Service, code int) {
	h := health{Status: "ok", Role: "standby", HAState: "waiting", Ready: s.Ready(r.Context())}
	switch role := s.Role(); {
	case role.Serving:
		h.Role, h.HAState = "leader", "serving"
	case role.Following:
		h.HAState = "following"
	}
	if h.Ready {
		code = http.StatusOK
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(h)
}
