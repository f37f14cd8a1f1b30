package httpserve

import (
	"encoding/base64"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/socket"
)

// FuzzMetadata holds that the service answers as a map would. Each line is a method, a query and a body.
func FuzzMetadata(f *testing.F) {
	f.Add("PUT key=a <html>\nGET key=%61\nPUT key=a\nGET key=a&key=b\nDELETE key=a\nDELETE key=a\nGET key=a")
	f.Add("PUT key=x/rpc_meta/y 1\nPUT key=x%2Frpc_meta/y 1\nPUT key=x/rpc_meta/y 2\nGET key=x/rpc_meta/y")
	f.Add("GET\nPUT key= a\nPUT key=%zz a\nPUT key=a;b c\nPOST key=a b\nPUT key=+%00 \xff\nHEAD key=%20%00")
	f.Fuzz(func(t *testing.T, script string) {
		service, model := Metadata(), map[string]string{}
		for line := range strings.SplitSeq(script, "\n") {
			method, rest, _ := strings.Cut(line, " ")
			query, body, _ := strings.Cut(rest, " ")
			r, w := httptest.NewRequest(http.MethodGet, "/metadata", strings.NewReader(body)), httptest.NewRecorder()
			r.Method, r.URL.RawQuery = method, query
			service.ServeHTTP(w, r)

			key, want := r.URL.Query().Get("key"), http.StatusOK
			switch old, exists := model[key]; {
			case !slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodPut, http.MethodDelete}, method):
				want = http.StatusMethodNotAllowed
			case key == "", method == http.MethodPut && exists && old != body && strings.Contains(key, "rpc_meta"):
				want = http.StatusBadRequest
			case method == http.MethodPut:
				model[key] = body
			case !exists:
				want = http.StatusNotFound
			case method == http.MethodDelete:
				delete(model, key)
			case w.Body.String() != old:
				t.Fatalf("%q gave %q, want %q", line, w.Body, old)
			}
			if w.Code != want || !strings.HasPrefix(w.Header().Get("Content-Type"), "text/plain") {
				t.Fatalf("%q gave status %d and %v, want %d", line, w.Code, w.Header(), want)
			}
		}
	})
}

// FuzzAuthorization holds that a guarded route is reached only with the token in the header, and always with it in a usual form.
func FuzzAuthorization(f *testing.F) {
	const token = "s3:cr et"
	basic := func(user string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+token)) }
	forMetadata := socket.MetadataToken(token)
	for _, header := range []string{"", "Bearer " + token, "bEARER  " + token + " ", basic("user"), basic("a:b"), "Basic ====", "Bearer " + forMetadata} {
		for _, target := range []string{"/health", "/metadata?key=a", "/%68ealth", "/health/../remove_all"} {
			f.Add(http.MethodGet, target, header)
		}
		f.Add(http.MethodDelete, "/health", header)
	}
	reached := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	handler := guarded(reached, socket.Security{Token: token}, slog.New(slog.DiscardHandler))
	f.Fuzz(func(t *testing.T, method, target, header string) {
		u, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		r, w := &http.Request{Method: method, URL: u, Header: http.Header{"Authorization": {header}}}, httptest.NewRecorder()
		handler.ServeHTTP(w, r.WithContext(withConn(t.Context(), &conn{})))
		_, encoded, _ := strings.Cut(header, " ")
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		has := func(secret string) bool {
			return strings.Contains(header, secret) || strings.HasSuffix(string(decoded), ":"+secret)
		}
		open := (method == http.MethodGet || method == http.MethodHead) && slices.Contains(openRoutes, u.Path)
		may, must := open || has(token) || u.Path == "/metadata" && has(forMetadata), header == "Bearer "+token || header == basic("user")
		if admitted := w.Code == http.StatusNoContent; admitted && !may || !admitted && (must || w.Code != http.StatusUnauthorized) {
			t.Fatalf("%s %s with %q gave status %d", method, target, header, w.Code)
		}
		if strings.Contains(w.Body.String(), token) {
			t.Fatal("the token was sent")
		}
	})
}
