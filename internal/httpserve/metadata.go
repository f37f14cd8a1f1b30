// This file is the HTTP key-value service through which transfer engines
// can find each other. The store itself never uses it.

package httpserve

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
)

const (
	maxValue = 16 << 20
	maxTotal = 1 << 30
	// entryOverhead makes many tiny entries count against maxTotal too.
	entryOverhead = 128
)

type table struct {
	mu     sync.Mutex
	values map[string][]byte
	total  int
}

// Metadata serves /metadata and /health from a new, empty table in memory.
func Metadata() http.Handler {
	t := &table{values: map[string][]byte{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metadata", withKey(t.get))
	mux.HandleFunc("PUT /metadata", withKey(t.put))
	mux.HandleFunc("DELETE /metadata", withKey(t.delete))
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "OK") })
	return mux
}

func withKey(handle func(key string, body []byte) (code int, reply []byte)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		key := r.URL.Query().Get("key")
		if key == "" {
			http.Error(w, "the key is missing; ask for /metadata?key=NAME", http.StatusBadRequest)
			return
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxValue))
		if err != nil {
			http.Error(w, fmt.Sprintf("%v; a value may have %d bytes", err, maxValue), http.StatusRequestEntityTooLarge)
			return
		}
		code, reply := handle(key, body)
		Begin(w, code, "text/plain; charset=utf-8") // Values are users' text, and must not be taken for a page.
		_, _ = w.Write(reply)
	}
}

func (t *table) get(key string, _ []byte) (int, []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.values[key]
	if !ok {
		return http.StatusNotFound, []byte("no such key\n")
	}
	return http.StatusOK, value
}

func (t *table) put(key string, value []byte) (int, []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old, exists := t.values[key]
	if exists && strings.Contains(key, "rpc_meta") && !bytes.Equal(old, value) {
		return http.StatusBadRequest, []byte("another engine has this name; choose another, or delete the key first\n")
	}
	total := t.total + cost(key, value)
	if exists {
		total -= cost(key, old)
	}
	if total > maxTotal {
		return http.StatusInsufficientStorage, fmt.Appendf(nil, "the table is full at %d bytes; delete unused keys\n", maxTotal)
	}
	t.values[key], t.total = value, total
	return http.StatusOK, nil
}

func (t *table) delete(key string, _ []byte) (int, []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old, ok := t.values[key]
	if !ok {
		return http.StatusNotFound, []byte("no such key\n")
	}
	delete(t.values, key)
	t.total -= cost(key, old)
	return http.StatusOK, nil
}

func cost(key string, value []byte) int { return len(key) + len(value) + entryOverhead }
