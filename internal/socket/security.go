package socket

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"syscall"
)

// Security is security.Config without its methods, so that this package need not
// import one above it. Go assigns either to the other, as long as their fields match.
type Security = struct {
	Token string
	TLS   *tls.Config
}

// ErrDenied reports that the two ends do not accept each other's token or
// certificate, so trying again is pointless.
var ErrDenied = errors.New("access denied")

// CheckListener returns an error if a process with these settings could accept no connection.
func CheckListener(c Security) error {
	if t := c.TLS; t != nil && len(t.Certificates) == 0 && t.GetCertificate == nil && t.GetConfigForClient == nil {
		return errors.New("TLS is on, but this process has no certificate to serve with; set MC_TLS_CERT_FILE and MC_TLS_KEY_FILE")
	}
	return nil
}

// ListenerTLS returns the TLS settings for accepting connections, or nil without TLS.
func ListenerTLS(c Security) *tls.Config {
	t := c.TLS.Clone()
	if t != nil {
		t.MinVersion = max(t.MinVersion, tls.VersionTLS13)
		// Connections are long-lived and carry bulk.
		t.SessionTicketsDisabled, t.DynamicRecordSizingDisabled = true, true
	}
	return t
}

// CallerTLS returns the TLS settings for a connection to host, or nil without TLS.
func CallerTLS(c Security, host string) *tls.Config {
	t := ListenerTLS(c)
	if t != nil && t.ServerName == "" {
		t.ServerName = host
	}
	return t
}

// Descriptors returns limit, or one in oneIn of the descriptors that the process may open
// if that is less. The shares given to a master's ports must add up to less than the whole,
// since a master whose log cannot open a file has to stop.
func Descriptors(limit, oneIn uint64) int {
	files := syscall.Rlimit{Cur: limit * oneIn}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return int(min(limit, files.Cur/oneIn))
}

var warning sync.Once

// WarnIfOpen logs, once for the process, that strangers can reach a listener.
func WarnIfOpen(c Security, listener net.Addr, log *slog.Logger) {
	guarded := c.Token != "" || c.TLS != nil && c.TLS.ClientAuth == tls.RequireAndVerifyClientCert
	if tcp, ok := listener.(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && !guarded {
		warning.Do(func() {
			log.Warn("listening beyond loopback with neither a token nor client certificates, so whoever reaches this host can read and change "+
				"what it serves; set MC_AUTH_TOKEN for all of the cluster's processes", "address", listener.String())
		})
	}
}
