// This file makes certificates and security settings for tests.

package testutil

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"maps"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mooncake/mooncake/security"
)

// CertName is in each certificate, beside 127.0.0.1.
const CertName = "mooncake.test"

// SecurityEnv is a set of variables.
type SecurityEnv map[string]string

// Locked returns the variables for a token and for TLS with client certificates, under a new authority.
func Locked(t testing.TB) SecurityEnv {
	dir := t.TempDir()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(name, kind string, der []byte, err error) string {
		must(err)
		must(os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return filepath.Join(dir, name)
	}
	env := SecurityEnv{"MC_AUTH_TOKEN": rand.Text(), "MC_TLS_REQUIRE_CLIENT_CERT": "1"}
	from, until := time.Now().Add(-24*time.Hour), time.Now().Add(24*time.Hour)
	authority := &x509.Certificate{Subject: pkix.Name{CommonName: "authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	member := &x509.Certificate{DNSNames: []string{CertName}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: from, NotAfter: until}
	signerPublic, signer, _ := ed25519.GenerateKey(nil)
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, authority, authority, signerPublic, signer)
	env["MC_TLS_CA_FILE"] = write("ca.pem", "CERTIFICATE", der, err)
	der, err = x509.CreateCertificate(rand.Reader, member, authority, public, signer)
	env["MC_TLS_CERT_FILE"] = write("cert.pem", "CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(private)
	env["MC_TLS_KEY_FILE"] = write("key.pem", "PRIVATE KEY", der, err)
	return env
}

// With returns a copy with changes, given as name, value, name and so on. An empty value is as good as none.
func (e SecurityEnv) With(changes ...string) SecurityEnv {
	changed := SecurityEnv{}
	maps.Copy(changed, e)
	for i := 0; i < len(changes); i += 2 {
		changed[changes[i]] = changes[i+1]
	}
	return changed
}

// WithoutCertificate returns a copy that trusts the authority, but has no certificate of its own.
func (e SecurityEnv) WithoutCertificate() SecurityEnv {
	return e.With("MC_TLS_CERT_FILE", "", "MC_TLS_KEY_FILE", "")
}

// Lookup is like os.LookupEnv.
func (e SecurityEnv) Lookup(name string) (value string, ok bool) {
	value, ok = e[name]
	return value, ok
}

// Config returns the settings that the variables give.
func (e SecurityEnv) Config(t testing.TB) (c security.Config) {
	t.Helper()
	if err := c.ReadEnv(e.Lookup); err != nil {
		t.Fatal(err)
	}
	return c
}
