package security

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/setting"
)

// rereadAfter is how soon a renewed certificate comes into use.
const rereadAfter = time.Minute

func (c *Config) readTLS(env setting.Env) error {
	authority, name := text(env, "MC_TLS_CA_FILE"), text(env, "MC_TLS_SERVER_NAME")
	own := &keyPair{certFile: text(env, "MC_TLS_CERT_FILE"), keyFile: text(env, "MC_TLS_KEY_FILE")}
	var mutual bool
	switch err := setting.FromEnv(env, "MC_TLS_REQUIRE_CLIENT_CERT", setting.ParseBool, &mutual); {
	case err != nil:
		return err
	case authority == "" && own.certFile == "" && own.keyFile == "" && name == "" && !mutual:
		return nil
	case authority == "":
		// The system's authorities would vouch for any stranger with a domain.
		return errors.New("an MC_TLS variable is set, but not MC_TLS_CA_FILE; name the PEM file of the cluster's authority")
	case (own.certFile == "") != (own.keyFile == ""):
		return errors.New("only one of MC_TLS_CERT_FILE and MC_TLS_KEY_FILE is set; set both, to the same file if it has both")
	}
	pem, err := os.ReadFile(authority)
	if err != nil {
		return fmt.Errorf("MC_TLS_CA_FILE: %w; name a file that this user can read", err)
	}
	trusted := x509.NewCertPool()
	if !trusted.AppendCertsFromPEM(pem) {
		return fmt.Errorf("MC_TLS_CA_FILE: %s has no certificate; give one in PEM form", authority)
	}
	config := &tls.Config{RootCAs: trusted, ClientCAs: trusted, ServerName: name}
	if mutual {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	if own.certFile != "" {
		if _, err := own.current(time.Now()); err != nil {
			return fmt.Errorf("MC_TLS_CERT_FILE and MC_TLS_KEY_FILE: %w; give a certificate and its key, in PEM form", err)
		}
		config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own.current(time.Now()) }
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own.current(time.Now()) }
	}
	c.TLS = config
	return nil
}

// keyPair follows its files, since restarting a holder to renew it would empty its segment.
type keyPair struct {
	certFile, keyFile string

	mu     sync.Mutex
	loaded *tls.Certificate
	read   time.Time
}

// current keeps the last good pair while the files are missing or half replaced.
func (k *keyPair) current(now time.Time) (*tls.Certificate, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.loaded == nil || now.Sub(k.read) >= rereadAfter {
		k.read = now
		if pair, err := tls.LoadX509KeyPair(k.certFile, k.keyFile); err == nil {
			k.loaded = &pair
		} else if k.loaded == nil {
			return nil, err
		}
	}
	return k.loaded, nil
}
