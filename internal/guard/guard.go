// Package guard holds what all doors, of any protocol, make of a security.Config:
// the proof of the token, the two ends' TLS settings, and the warning without either.
package guard

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"syscall"

	"github.com/mooncake/mooncake/security"
)

// ErrDenied reports that the two ends do not accept each other's token or
// certificate, so trying again is pointless.
var ErrDenied = errors.New("access denied")

// CheckListener returns an error if a process with these settings could accept no connection.
func CheckListener(c security.Config) error {
	if t := c.TLS; t != nil && len(t.Certificates) == 0 && t.GetCertificate == nil && t.GetConfigForClient == nil {
		return errors.New("TLS is on, but this process has no certificate to serve with; set MC_TLS_CERT_FILE and MC_TLS_KEY_FILE")
	}
	return nil
}

// ListenerTLS returns the TLS settings for accepting connections, or nil without TLS.
func ListenerTLS(c security.Config) *tls.Config {
	t := c.TLS.Clone()
	if t != nil {
		t.MinVersion = max(t.MinVersion, tls.VersionTLS13)
		// Connections are long-lived and carry bulk.
		t.SessionTicketsDisabled, t.DynamicRecordSizingDisabled = true, true
	}
	return t
}

// CallerTLS returns the TLS settings for a connection to host, or nil without TLS.
func CallerTLS(c security.Config, host string) *tls.Config {
	t := ListenerTLS(c)
	if t != nil && t.ServerName == "" {
		t.ServerName = host
	}
	return t
}

// Descriptors returns limit, or that share of the process's descriptors if it is less.
// The shares of a master's ports leave enough for its log, without which it has to stop.
func Descriptors(limit, oneIn uint64) int {
	files := syscall.Rlimit{Cur: limit * oneIn}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return int(min(limit, files.Cur/oneIn))
}

var warning sync.Once

// WarnIfOpen logs, once for the process, that strangers can reach a listener.
func WarnIfOpen(c security.Config, listener net.Addr, log *slog.Logger) {
	locked := c.Token != "" || c.TLS != nil && c.TLS.ClientAuth == tls.RequireAndVerifyClientCert
	if tcp, ok := listener.(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && !locked {
		warning.Do(func() {
			log.Warn("listening beyond loopback with neither a token nor client certificates, so whoever reaches this host can read and change "+
				"what it serves; set MC_AUTH_TOKEN for all of the cluster's processes", "address", listener.String())
		})
	}
}
