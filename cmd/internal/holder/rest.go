// This file serves a client's puts, gets and removals over HTTP, with the
// routes and status codes of Mooncake's store service.

package holder

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/sync/semaphore"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/setting"
)

const (
	maxBody = 64 << 20
	// maxBodies bounds the bytes of all bodies in flight. Decoding one takes about three times its size.
	maxBodies = 2 * maxBody
)

type api struct {
	store  *client.Client
	bodies *semaphore.Weighted
}

// restHandler serves the routes under /api.
func restHandler(store *client.Client) http.Handler {
	a, mux := api{store, semaphore.NewWeighted(maxBodies)}, http.NewServeMux()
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
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The mux would redirect a key such as x/../a to another key. It leaves an escaped one alone.
		if parts := strings.SplitN(r.URL.Path, "/", 4); len(parts) == 4 {
			r.URL.RawPath = strings.Join(parts[:3], "/") + "/" + strings.ReplaceAll(url.PathEscape(parts[3]), ".", "%2E")
		}
		mux.ServeHTTP(w, r)
	})
}

func (a api) put(w http.ResponseWriter, r *http.Request) {
	size := r.ContentLength
	if size < 0 || size > maxBody {
		size = maxBody
	}
	waiting, cancel := context.WithTimeout(r.Context(), httpserve.Timeout/2)
	defer cancel()
	if a.bodies.Acquire(waiting, size) != nil {
		fail(w, http.StatusServiceUnavailable, fmt.Errorf("other puts hold %s of bodies, which is the limit; try again", setting.FormatSize(maxBodies)))
		return
	}
	defer a.bodies.Release(size)
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		fail(w, http.StatusRequestEntityTooLarge, fmt.Errorf("%w; a request may have %s", err, setting.FormatSize(maxBody)))
		return
	}
	var request struct{ Key, Value *string }
	switch err := json.Unmarshal(body, &request); {
	case err != nil || request.Key == nil || request.Value == nil || *request.Key == "":
		fail(w, http.StatusBadRequest, errors.New(`the body is not JSON with two strings; send {"key": "k", "value": "v"}`))
	case !utf8.Valid(body) || hasLoneSurrogate(body):
		// The decoder has replaced those characters, so another key or value would be stored.
		fail(w, http.StatusBadRequest, errors.New("the body is not UTF-8, or escapes half of a surrogate pair; encode binary data, as with Base64"))
	default:
		conclude(w, a.store.Put(r.Context(), *request.Key, []byte(*request.Value)), "status", "success")
	}
}

// hasLoneSurrogate takes valid JSON, in which every backslash starts an escape.
func hasLoneSurrogate(text []byte) bool {
	unit := func(escape []byte) rune {
		if !bytes.HasPrefix(escape, []byte(`\u`)) {
			return 0
		}
		n, _ := strconv.ParseUint(string(escape[2:6]), 16, 16)
		return rune(n)
	}
	for at := bytes.IndexByte(text, '\\'); at >= 0; at = bytes.IndexByte(text, '\\') {
		first := unit(text[at:])
		switch {
		case !utf16.IsSurrogate(first):
			text = text[at+2:]
		case utf16.DecodeRune(first, unit(text[at+6:])) == utf8.RuneError:
			return true
		default:
			text = text[at+12:]
		}
	}
	return false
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
	switch {
	case errors.Is(err, client.ErrInvalid):
		fail(w, http.StatusBadRequest, err)
	case err != nil:
		fail(w, http.StatusInternalServerError, err)
	default:
		httpserve.JSON(w, http.StatusOK, map[string]any{field: value})
	}
}

func fail(w http.ResponseWriter, code int, err error) {
	httpserve.JSON(w, code, map[string]string{"error": err.Error()})
}
