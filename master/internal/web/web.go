// Package web serves a master's HTTP routes. Their replies have the fields and
// status codes of Mooncake's, which scripts depend on.
package web

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/master/internal/events"
	"github.com/mooncake/mooncake/master/internal/service"
	"github.com/mooncake/mooncake/master/internal/state"
)

type routes struct {
	*service.Server
	events *events.Publisher
}

// Handler serves the routes of the metrics port. The publisher is nil if events are off.
func Handler(s *service.Server, publisher *events.Publisher) http.Handler {
	h, mux := routes{s, publisher}, http.NewServeMux()
	// A probe of liveness must not fail because another member is down.
	mux.HandleFunc("GET /health", h.health(http.StatusOK))
	mux.HandleFunc("GET /ready", h.health(http.StatusServiceUnavailable))
	mux.HandleFunc("GET /role", h.role)
	mux.HandleFunc("GET /ha_status", h.haStatus)
	mux.HandleFunc("GET /leader", h.leader)
	mux.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		httpserve.JSON(w, http.StatusOK, fields{"version": sys.Version, "display_version": sys.Version + " (mooncake-go)"})
	})

	mux.HandleFunc("GET /{$}", h.page)
	mux.Handle("GET /metrics", observe.MetricsHandler(observe.Collector(h.collect)))
	mux.HandleFunc("GET /metrics/summary", h.summary)

	mux.HandleFunc("GET /get_all_segments", h.allSegments)
	mux.HandleFunc("GET /get_segments_detail", h.segmentsDetail)
	mux.HandleFunc("GET /query_segment", h.querySegment)
	mux.Handle("GET /api/v1/segments/status", api(h.segmentStatus))
	mux.Handle("POST /api/v1/drain_jobs", api(h.startDrain))
	mux.Handle("GET /api/v1/drain_jobs/query", api(h.queryDrain))
	mux.Handle("POST /api/v1/drain_jobs/cancel", api(cancelDrain))

	mux.HandleFunc("GET /get_all_keys", h.allKeys)
	mux.Handle("GET /query_key", api(h.queryKey))
	mux.Handle("GET /batch_query_keys", api(h.batchQueryKeys))
	mux.Handle("POST /api/v1/remove_all", api(h.removeAll))

	mux.Handle("POST /api/v1/query_prefix", api(h.queryPrefix))
	mux.Handle("POST /api/v1/soft_pin", api(h.softPin))
	mux.Handle("POST /api/v1/soft_unpin", api(h.softUnpin))
	mux.HandleFunc("GET /kv_events/status", h.eventStatus)
	h.addGRPC(mux)

	mux.Handle("GET /api/v1/tenant_quotas", api(h.getQuotas))
	mux.Handle("PUT /api/v1/tenant_quotas", api(h.putQuota))
	mux.Handle("DELETE /api/v1/tenant_quotas", api(h.deleteQuota))
	return mux
}

// fields is a JSON object.
type fields = map[string]any

// api is a route whose JSON reply says whether it succeeded.
type api func(http.ResponseWriter, *http.Request) (fields, error)

func (a api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply, err := a(w, r)
	if err != nil {
		fail(w, err)
		return
	}
	reply["success"] = true
	httpserve.JSON(w, http.StatusOK, reply)
}

// failure is an error with Mooncake's code and name for it.
type failure struct {
	status, code int
	name, detail string
}

func (f failure) Error() string { return f.detail }

func invalid(format string, args ...any) failure {
	return failure{http.StatusBadRequest, -600, "INVALID_PARAMS", fmt.Sprintf(format, args...)}
}

func fail(w http.ResponseWriter, err error) {
	f := failure{http.StatusInternalServerError, -1, "INTERNAL_ERROR", err.Error()}
	switch {
	case errors.As(err, &f):
	case errors.Is(err, state.ErrInvalid):
		f = invalid("%v", err)
	case errors.Is(err, service.ErrNotLeader):
		f = failure{http.StatusServiceUnavailable, -1010, "UNAVAILABLE_IN_CURRENT_STATUS", err.Error() + "; /leader names the one to ask"}
	}
	httpserve.JSON(w, f.status, fields{"success": false, "error_code": f.code, "error_message": f.name, "error": f.detail})
}
