package socket

import (
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/mooncake/mooncake/security"
)

func TestOneWarningAndOnlyForAnOpenPortBeyondLoopback(t *testing.T) {
	warning = sync.Once{}
	var out strings.Builder
	log := slog.New(slog.NewTextHandler(&out, nil))
	WarnIfOpen(security.Config{}, &net.TCPAddr{IP: net.IPv6loopback, Port: 1}, log)
	WarnIfOpen(security.Config{Token: "x"}, &net.TCPAddr{IP: net.IPv4zero, Port: 2}, log)
	WarnIfOpen(security.Config{TLS: &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert}}, &net.TCPAddr{IP: net.IPv4zero, Port: 3}, log)
	WarnIfOpen(security.Config{TLS: &tls.Config{}}, &net.TCPAddr{IP: net.IPv4zero, Port: 4}, log)
	WarnIfOpen(security.Config{}, &net.TCPAddr{IP: net.IPv4zero, Port: 5}, log)
	if got := out.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "0.0.0.0:4") {
		t.Fatalf("the log is %q", got)
	}
}
