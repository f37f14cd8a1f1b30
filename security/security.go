// Package security holds the settings that keep strangers out of a cluster. All
// of a cluster's processes must agree on the token, and on whether TLS is used.
package security

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/mooncake/mooncake/internal/setting"
)

// Config is the same for the connections that a process makes and those that it
// accepts. The zero value admits everyone and encrypts nothing.
type Config struct {
	// Token is a secret that both ends of each connection prove to have.
	Token string
	// TLS, if set, covers every TCP connection, with version 1.3 or later. Masters,
	// holders and the targets of transfers need a certificate in it. Without a
	// ServerName, a certificate must name the host that was dialled.
	TLS *tls.Config
}

// ReadEnv applies MC_AUTH_TOKEN or MC_AUTH_TOKEN_FILE, and MC_TLS_CA_FILE,
// MC_TLS_CERT_FILE, MC_TLS_KEY_FILE, MC_TLS_SERVER_NAME and
// MC_TLS_REQUIRE_CLIENT_CERT. The lookup function is like os.LookupEnv.
func (c *Config) ReadEnv(lookup func(string) (string, bool)) error {
	return errors.Join(c.readToken(lookup), c.readTLS(lookup))
}

func text(env setting.Env, name string) string {
	value, _ := env(name)
	return strings.TrimSpace(value)
}

func (c *Config) readToken(env setting.Env) error {
	token, path := text(env, "MC_AUTH_TOKEN"), text(env, "MC_AUTH_TOKEN_FILE")
	if token != "" && path != "" {
		return errors.New("MC_AUTH_TOKEN and MC_AUTH_TOKEN_FILE are both set; unset one")
	}
	if path != "" {
		content, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("MC_AUTH_TOKEN_FILE: %w; name a file that this user can read", err)
		}
		// A secret that failed to mount must not leave the cluster open.
		if token = strings.TrimSpace(string(content)); token == "" {
			return fmt.Errorf("MC_AUTH_TOKEN_FILE: %s is empty; put the token in it", path)
		}
	}
	if strings.ContainsFunc(token, unicode.IsControl) {
		return errors.New("the token in MC_AUTH_TOKEN or MC_AUTH_TOKEN_FILE has several lines or is not text, " +
			"so HTTP could not carry it; make one with `openssl rand -hex 32`")
	}
	if token != "" {
		c.Token = token
	}
	return nil
}
