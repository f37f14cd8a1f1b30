package holder

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func startREST(t *testing.T) http.Handler {
	master := storetest.Master(t, storetest.MasterConfig(t)).Addr()
	return restHandler(storetest.Client(t, client.Config{SegmentSize: 1 << 20}, master))
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	h.ServeHTTP(reply, r)
	return reply
}

func putRequest(key, value string) *http.Request {
	return httptest.NewRequest(http.MethodPut, "/api/put", strings.NewReader(fmt.Sprintf(`{"key": "%s", "value": "%s"}`, key, value)))
}

func TestEachKeyGivesItsOwnValue(t *testing.T) {
	h := startREST(t)
	// Each key is as JSON has it, and then as a path has it if that differs.
	keys := [][2]string{{"a/b"}, {"x/../a/b"}, {"a//b"}, {"a/./b"}, {"a/b/"}, {"/a/b"}, {"."}, {".."}, {"../exist/a/b"},
		{"a%2Fb", "a%252Fb"}, {`\ud83d\ude00`, "%F0%9F%98%80"}, {`\ufffd`, "%EF%BF%BD"}, {`\\ud800`, "%5Cud800"}}
	for i, key := range keys {
		if reply := serve(h, putRequest(key[0], fmt.Sprint(i))); reply.Code != http.StatusOK {
			t.Fatalf("the put of %s gave %d %s", key[0], reply.Code, reply.Body)
		}
	}
	for i, key := range keys {
		if reply := serve(h, httptest.NewRequest(http.MethodGet, "/api/get/"+cmp.Or(key[1], key[0]), nil)); reply.Body.String() != fmt.Sprint(i) {
			t.Errorf("the get of %s gave %d %s, want %d", key[0], reply.Code, reply.Body, i)
		}
	}
}

func TestBadInputIsTheCallersFault(t *testing.T) {
	h := startREST(t)
	for _, put := range [][2]string{{`\ud800`, "v"}, {`\udc00\ud800`, "v"}, {`\ud800\n`, "v"}, {"k", `\\\uD801x`}, {"k", ""}, {strings.Repeat("k", 5000), "v"}} {
		if reply := serve(h, putRequest(put[0], put[1])); reply.Code != http.StatusBadRequest {
			t.Errorf("the put of %.20q gave %d %s", put, reply.Code, reply.Body)
		}
	}
}

func TestBodiesInFlightAreBounded(t *testing.T) {
	h := startREST(t)
	var senders []*io.PipeWriter
	for range maxBodies / maxBody {
		body, sender := io.Pipe()
		go serve(h, httptest.NewRequest(http.MethodPut, "/api/put", body))
		_, _ = sender.Write([]byte("{")) // It returns once the body is being read.
		senders = append(senders, sender)
	}
	impatient, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if reply := serve(h, putRequest("k", "v").WithContext(impatient)); reply.Code != http.StatusServiceUnavailable {
		t.Errorf("a put past the bound gave %d %s", reply.Code, reply.Body)
	}
	for _, sender := range senders {
		_ = sender.Close()
	}
	if reply := serve(h, putRequest("k", "v")); reply.Code != http.StatusOK {
		t.Errorf("a put after the others gave %d %s", reply.Code, reply.Body)
	}
}
