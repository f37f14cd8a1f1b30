package httpserve

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/mooncake/mooncake/internal/socket"
)

// openRoutes answer anyone's GET, with TLS or without: engines and probes poll
// them and cannot be given a token. Every other route is guarded.
var openRoutes = []string{"/health", "/ready", "/metrics", "/get_all_segments"}

// healthCheck is open too. It is the call of Kubernetes' gRPC probes.
const healthCheck = "/grpc.health.v1.Health/Check"

// guarded lets through the requests that sec admits.
func guarded(handler http.Handler, sec socket.Security, log *slog.Logger) http.Handler {
	// A page of another site must not change anything through an operator's browser.
	handler = http.NewCrossOriginProtection().Handler(handler)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code, reason := judge(r, sec)
		if code == http.StatusOK {
			handler.ServeHTTP(w, r)
			return
		}
		if code == http.StatusUnauthorized {
			w.Header().Add("WWW-Authenticate", `Basic realm="mooncake", charset="UTF-8"`)
			w.Header().Add("WWW-Authenticate", `Bearer realm="mooncake"`)
		}
		// A browser first asks without a password. The path is left out, since it may be a key.
		if code != http.StatusUnauthorized || shown(r) != "" || r.Header.Get("Sec-Fetch-Mode") == "" {
			log.Warn("refused an HTTP request", "from", r.RemoteAddr, "error", reason)
		}
		w.Header().Set("Connection", "close") // Its body is not worth reading.
		JSON(w, code, map[string]any{"success": false, "error": reason})
	})
}

func judge(r *http.Request, sec socket.Security) (code int, reason string) {
	if (r.Method == http.MethodGet || r.Method == http.MethodHead) && slices.Contains(openRoutes, r.URL.EscapedPath()) ||
		r.Method == http.MethodPost && r.URL.EscapedPath() == healthCheck {
		return http.StatusOK, ""
	}
	switch session, token := sessionOf(r), shown(r); {
	case sec.TLS != nil && session == nil:
		return http.StatusForbidden, "this route needs TLS; use https:// on the same port"
	case sec.TLS != nil && needsCertificate(sec.TLS) && len(session.ConnectionState().PeerCertificates) == 0:
		return http.StatusForbidden, "this route needs a client certificate; show one that the cluster's authority signed"
	case sec.Token == "" || same(token, sec.Token) || r.URL.EscapedPath() == "/metadata" && same(token, socket.MetadataToken(sec.Token)):
		return http.StatusOK, ""
	case token == "":
		return http.StatusUnauthorized, "this route needs the token; send MC_AUTH_TOKEN as a Bearer token, or as the password of any user"
	}
	return http.StatusUnauthorized, "the token is wrong; send this server's MC_AUTH_TOKEN"
}

func needsCertificate(t *tls.Config) bool {
	return t.ClientAuth == tls.RequireAndVerifyClientCert || t.ClientAuth == tls.RequireAnyClientCert
}

// shown returns the token that a request carries.
func shown(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// same takes a time that tells nothing of the secret, not even its length.
func same(guess, secret string) bool {
	a, b := sha256.Sum256([]byte(guess)), sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}
