package httpserve

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/security"
)

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestWhoMayUseWhichRoute(t *testing.T) {
	type env = testutil.SecurityEnv
	token := env{"MC_AUTH_TOKEN": "right"}
	locked := testutil.Locked(t).With("MC_AUTH_TOKEN", "right")
	const bearer = "Authorization: Bearer right"
	derived := "Authorization: Bearer " + socket.MetadataToken("right")
	for name, c := range map[string]struct {
		server, caller  env // the caller uses TLS if it has settings
		request, header string
		want            int
	}{
		"no locks":              {nil, nil, "POST /remove", "", 200},
		"another site's form":   {nil, nil, "POST /remove", "Sec-Fetch-Site: cross-site", 403},
		"open route":            {token, nil, "GET /get_all_segments", "", 200},
		"open route's POST":     {token, nil, "POST /health", "", 401},
		"below an open route":   {token, nil, "GET /health/../keys", "", 401},
		"no token":              {token, nil, "GET /", "", 401},
		"wrong token":           {token, nil, "GET /", bearer + "y", 401},
		"bearer":                {token, nil, "GET /", bearer, 200},
		"password":              {token, nil, "GET /", "Authorization: Basic bWU6cmlnaHQ=", 200},
		"engine at metadata":    {token, nil, "PUT /metadata?key=k", derived, 200},
		"engine elsewhere":      {token, nil, "GET /keys", derived, 401},
		"open, plain":           {locked, nil, "GET /health", "", 200},
		"open, no certificate":  {locked, locked.WithoutCertificate(), "GET /metrics", "", 200},
		"plain":                 {locked, nil, "GET /", bearer, 403},
		"no certificate":        {locked, locked.WithoutCertificate(), "GET /", bearer, 403},
		"no certificate wanted": {locked.With("MC_TLS_REQUIRE_CLIENT_CERT", "0"), locked.WithoutCertificate(), "GET /", bearer, 200},
		"certificate alone":     {locked, locked, "GET /", "", 401},
		"both":                  {locked, locked, "GET /", bearer, 200},
	} {
		t.Run(name, func(t *testing.T) {
			listener, scheme := listen(t), "http://"
			served := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { Text(w, http.StatusOK, "served") })
			defer Start(listener, served, c.server.Config(t), slog.New(slog.DiscardHandler)).Close()
			if c.caller != nil {
				scheme = "https://"
			}
			method, path, _ := strings.Cut(c.request, " ")
			request, _ := http.NewRequest(method, scheme+listener.Addr().String()+path, nil)
			if key, value, ok := strings.Cut(c.header, ": "); ok {
				request.Header.Set(key, value)
			}
			response, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: c.caller.Config(t).TLS}).RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			prompts := strings.HasPrefix(response.Header.Get("WWW-Authenticate"), "Basic")
			if response.StatusCode != c.want || (string(body) == "served") != (c.want == 200) || prompts != (c.want == 401) {
				t.Fatalf("got %s %q with %v; want %d", response.Status, body, response.Header, c.want)
			}
		})
	}
}

func TestConnectionsPastTheLimitAreToldOfIt(t *testing.T) {
	l := newListener(listen(t), security.Config{})
	l.limit = 1
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	dial()
	first, _ := l.Accept()
	go func() {
		if next, err := l.Accept(); err == nil {
			_, _ = io.WriteString(next, "room")
			_ = next.Close()
		}
	}()
	refusal, _ := io.ReadAll(dial())
	_ = first.Close()
	if later, _ := io.ReadAll(dial()); !strings.Contains(string(refusal), "limit of 1 connections") || string(later) != "room" {
		t.Fatalf("got %q, and later %q", refusal, later)
	}
}
