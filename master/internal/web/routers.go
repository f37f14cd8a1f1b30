// This file has the HTTP routes for routers: the query for a prefix, pins, and the state of the event stream.

package web

import (
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

// maxKeysBody has room for the keys of a very long prompt on every rank.
const maxKeysBody = 16 << 20

type keysRequest struct {
	Tenant string   `json:"tenant_id"`
	Keys   []string `json:"keys"`
	TTL    *uint64  `json:"ttl_ms"`
}

func readKeys(w http.ResponseWriter, r *http.Request, example string) (request keysRequest, err error) {
	request.Tenant = tenantOf(r)
	err = json.NewDecoder(http.MaxBytesReader(w, r.Body, maxKeysBody)).Decode(&request)
	if err == nil && request.Keys == nil {
		err = errors.New("it has no keys")
	}
	if err != nil {
		return request, invalid("cannot read the body: %v; send at most %s, as in %s", err, size(maxKeysBody), example)
	}
	request.Tenant = wire.TenantName(request.Tenant)
	return request, nil
}

func (h routes) queryPrefix(w http.ResponseWriter, r *http.Request) (fields, error) {
	request, err := readKeys(w, r, `{"keys": ["a", "b"]}`)
	if err != nil {
		return nil, err
	}
	prefix, err := h.Prefix(request.Tenant, request.Keys)
	hosts := []fields{}
	for _, host := range prefix.GetHosts() {
		hosts = append(hosts, fields{"host": host.Host, "blocks": host.Blocks, "memory": host.Memory, "disk": host.Disk})
	}
	return fields{"blocks": prefix.GetBlocks(), "hosts": hosts}, err
}

func (h routes) softPin(w http.ResponseWriter, r *http.Request) (fields, error) {
	const example = `{"keys": ["a", "b"], "ttl_ms": 60000}`
	request, err := readKeys(w, r, example)
	if err != nil {
		return nil, err
	} else if request.TTL == nil {
		return nil, invalid("ttl_ms is missing; send %s", example)
	}
	return h.pin(request, time.Duration(min(*request.TTL, math.MaxInt64/uint64(time.Millisecond)))*time.Millisecond)
}

func (h routes) softUnpin(w http.ResponseWriter, r *http.Request) (fields, error) {
	request, err := readKeys(w, r, `{"keys": ["a", "b"]}`)
	if err != nil {
		return nil, err
	} else if request.TTL != nil {
		return nil, invalid("ttl_ms is for /api/v1/soft_pin; leave it out")
	}
	return h.pin(request, 0)
}

// pin answers for each key, as Mooncake does, also if it is the key or the term that is invalid.
func (h routes) pin(request keysRequest, term time.Duration) (fields, error) {
	if n := len(request.Keys); n == 0 || n > wire.MaxKeys {
		return nil, invalid("there are %d keys; give 1 to %d", n, wire.MaxKeys)
	}
	results, valid := make([]fields, len(request.Keys)), []int{}
	for i, key := range request.Keys {
		if results[i] = (fields{"key": key, "error_code": -600}); key != "" && len(key) <= wire.MaxKeyLength {
			valid = append(valid, i)
		}
	}
	for len(valid) > 0 {
		keys := wire.NewKeys(len(valid), func(j int) string { return request.Keys[valid[j]] })
		statuses, err := h.Pin(request.Tenant, &wire.Pin{Keys: keys, TermNs: int64(term)})
		if errors.Is(err, state.ErrInvalid) {
			return fields{"results": results, "error": err.Error()}, nil
		} else if err != nil {
			return nil, err
		}
		again := valid[:0]
		for j, i := range valid {
			switch wire.Status(statuses[j]) {
			case wire.Status_STATUS_AGAIN:
				again = append(again, i)
			case wire.Status_STATUS_OK:
				results[i]["error_code"] = 0
			case wire.Status_STATUS_NOT_READY:
				results[i]["error_code"] = -703
			default:
				results[i]["error_code"] = -704
			}
		}
		valid = again
	}
	return fields{"results": results}, nil
}

func (h routes) eventStatus(w http.ResponseWriter, _ *http.Request) {
	s := h.events.Status()
	httpserve.JSON(w, http.StatusOK, fields{"enabled": s.Enabled, "published_batches": s.Batches, "published_events": s.Events,
		"dropped_events": s.Dropped, "skipped_keyless_events": s.Skipped, "subscribers": s.Subscribers, "dropped_subscribers": s.DroppedSubscribers})
}
