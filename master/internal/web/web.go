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
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { serveHealth(w, s) })
	mux.HandleFunc("GET /get_all_segments", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		// Engines wait until the body is not empty.
		for _, name := range s.Stats().Segments {
			_, _ = io.WriteString(w, name+"\n")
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

func serveHealth(w http.ResponseWriter, s *service.Service) {
	h, code := health{Status: "ok", Role: "standby", HAState: "starting"}, http.StatusServiceUnavailable
	if s.Role().Serving {
		h.Role, h.HAState, h.Ready, code = "leader", "serving", true, http.StatusOK
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(h)
}
