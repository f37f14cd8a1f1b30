package web

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/wire"
)

func tenantOf(r *http.Request) string { return wire.TenantName(r.URL.Query().Get("tenant_id")) }

// line gives a name a line of its own. It quotes one that could pass for other
// lines, or act on a terminal.
func line(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.HasPrefix(name, `"`) {
		name = strconv.Quote(name)
	}
	return name + "\n"
}

func (h routes) allKeys(w http.ResponseWriter, r *http.Request) {
	if err := h.checkLeads(); err != nil {
		fail(w, err)
		return
	}
	httpserve.Begin(w, http.StatusOK, "text/plain; charset=utf-8")
	sent := 0
	for key, err := range h.Keys(tenantOf(r), r.URL.Query().Get("prefix")) {
		sent++
		// The deadline moves on as keys are sent, so that it ends a stall but not a long list.
		if sent%wire.MaxKeys == 0 {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(httpserve.Timeout))
		}
		if err == nil {
			_, err = io.WriteString(w, line(string(key)))
		}
		if err != nil {
			// Breaks the connection, so that a part of the list is not taken for the whole.
			panic(http.ErrAbortHandler)
		}
	}
}

// A lookup has a key's replicas, or why there are none.
type lookup struct {
	replicas []fields
	failure  *failure
}

func (h routes) lookUp(tenant string, keys []string, lease bool) (lookups []lookup, err error) {
	if i := slices.IndexFunc(keys, func(key string) bool { return key == "" || len(key) > wire.MaxKeyLength }); i >= 0 {
		return nil, invalid("a key has %d bytes; give it 1 to %d", len(keys[i]), wire.MaxKeyLength)
	}
	for batch := range slices.Chunk(keys, wire.MaxKeys) {
		descriptions, err := h.Describe(tenant, batch, lease)
		if err != nil {
			return nil, err
		}
		names := namesByID(h.Stats())
		for _, d := range descriptions {
			var l lookup
			for _, replica := range d.Replicas {
				// A segment may have gone since the lookup.
				if first := replica.Extents[0]; names[first.Segment] != "" {
					l.replicas = append(l.replicas,
						fields{"size_": replica.Size(), "buffer_address_": first.Offset, "transport_endpoint_": names[first.Segment]})
				}
			}
			if name := names[d.OnDisk.Disk]; name != "" {
				l.replicas = append(l.replicas, fields{"size_": d.Size(), "on_disk": true, "transport_endpoint_": name})
			}
			if d.Status == wire.Status_STATUS_NOT_READY {
				l.failure = &failure{http.StatusConflict, -703, "REPLICA_IS_NOT_READY", "the value is being written; ask again"}
			} else if l.replicas == nil {
				l.failure = &failure{http.StatusNotFound, -704, "OBJECT_NOT_FOUND", "no such key within reach"}
			}
			lookups = append(lookups, l)
		}
	}
	return lookups, nil
}

func (h routes) queryKey(_ http.ResponseWriter, r *http.Request) (fields, error) {
	lookups, err := h.lookUp(tenantOf(r), []string{r.URL.Query().Get("key")}, true)
	if err != nil {
		return nil, err
	}
	if f := lookups[0].failure; f != nil {
		return nil, *f
	}
	return fields{"data": lookups[0].replicas}, nil
}

func (h routes) batchQueryKeys(_ http.ResponseWriter, r *http.Request) (fields, error) {
	keys := strings.FieldsFunc(strings.Join(r.URL.Query()["keys"], ","), func(c rune) bool { return c == ',' })
	if len(keys) == 0 {
		return nil, invalid("the keys are missing; ask for /batch_query_keys?keys=a,b")
	}
	lookups, err := h.lookUp(tenantOf(r), keys, false)
	data := fields{}
	for i, l := range lookups {
		entry := fields{"ok": l.failure == nil, "values": l.replicas, "error": nil}
		if l.failure != nil {
			entry["error"] = l.failure.name
		}
		data[keys[i]] = entry
	}
	return fields{"data": data}, err
}

func (h routes) removeAll(w http.ResponseWriter, r *http.Request) (fields, error) {
	force, err := setting.ParseBool(cmp.Or(r.URL.Query().Get("force"), "false"))
	if err != nil {
		return nil, invalid("force: %v", err)
	}
	// Emptying a large pool takes longer than the server's write deadline. The reply needs none, since it is
	// too short to stall.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	removed, err := h.RemoveAll(tenantOf(r), force)
	return fields{"removed_count": removed}, err
}
