// Package rest serves a client's puts, gets and removals over HTTP, with the
// routes and status codes of Mooncake's store service.
package rest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"unicode/utf8"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/setting"
)

const maxBody = 64 << 20

type api struct{ store *client.Client }

// Handler serves the routes under /api.
func Handler(store *client.Client) http.Handler {
	a, mux := api{store}, http.NewServeMux()
	mux.HandleFunc("PUT /api/put", a.put)
	mux.HandleFunc("GET /api/get/{key...}", a.get)
	mux.HandleFunc("GET /api/exist/{key...}", a.exist)
	mux.HandleFunc("DELETE /api/remove/{key...}", a.remove)
	mux.HandleFunc("DELETE /api/remove_all", a.removeAll)
	for _, route := range []string{"reconfigure", "mount", "unmount", "mount_shm", "unmount_shm", "unmount_local_disk"} {
		mux.HandleFunc("/api/"+route, func(w http.ResponseWriter, _ *http.Request) {
			fail(w, http.StatusNotImplemented, errors.New("this route is not offered; start or stop a mooncake_client to change the pool"))
		})
	}
	return mux
}

func (a api) put(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		fail(w, http.StatusRequestEntityTooLarge, fmt.Errorf("%w; a request may have %s", err, setting.FormatSize(maxBody)))
		return
	}
	var request struct{ Key, Value *string }
	switch err := json.Unmarshal(body, &request); {
	case err != nil || request.Key == nil || request.Value == nil || *request.Key == "":
		fail(w, http.StatusBadRequest, errors.New(`the body is not JSON with two strings; send {"key": "k", "value": "v"}`))
	case !utf8.Valid(body):
		// The decoder has replaced those bytes, so another value would be stored.
		fail(w, http.StatusBadRequest, errors.New("the body is not UTF-8; encode binary values, as with Base64"))
	default:
		conclude(w, a.store.Put(r.Context(), *request.Key, []byte(*request.Value)), "status", "success")
	}
}

func (a api) get(w http.ResponseWriter, r *http.Request) {
	switch value, err := a.store.Get(r.Context(), r.PathValue("key")); {
	case errors.Is(err, client.ErrNotFound):
		fail(w, http.StatusNotFound, err)
	case err != nil:
		fail(w, http.StatusInternalServerError, err)
	default:
		httpserve.Begin(w, http.StatusOK, "application/octet-stream")
		_, _ = w.Write(value)
	}
}

func (a api) exist(w http.ResponseWriter, r *http.Request) {
	found, err := a.store.Exists(r.Context(), r.PathValue("key"))
	conclude(w, err, "exists", err == nil && found[0])
}

func (a api) remove(w http.ResponseWriter, r *http.Request) {
	conclude(w, a.store.Remove(r.Context(), r.PathValue("key"), client.RemoveOptions{}), "status", "success")
}

func (a api) removeAll(w http.ResponseWriter, r *http.Request) {
	removed, err := a.store.RemoveAll(r.Context(), client.RemoveOptions{})
	conclude(w, err, "status", fmt.Sprintf("success removed %d keys", removed))
}

// conclude replies with one field, or with err if there is one.
func conclude(w http.ResponseWriter, err error, field string, value any) {
	if err != nil {
		fail(w, http.StatusInternalServerError, err)
		return
	}
	httpserve.JSON(w, http.StatusOK, map[string]any{field: value})
}

func fail(w http.ResponseWriter, code int, err error) {
	httpserve.JSON(w, code, map[string]string{"error": err.Error()})
}
