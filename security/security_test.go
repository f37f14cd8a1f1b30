package security_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/security"
)

type env = testutil.SecurityEnv

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestATokenReadsTheSameFromAVariableAndAFile(t *testing.T) {
	for _, e := range []env{{"MC_AUTH_TOKEN": "secret "}, {"MC_AUTH_TOKEN_FILE": file(t, "secret\n")}} {
		if got := e.Config(t); got != (security.Config{Token: "secret"}) {
			t.Errorf("%v gave %+v", e, got)
		}
	}
}

func TestAMistakeIsRefusedRatherThanLeftOpen(t *testing.T) {
	locked := testutil.Locked(t)
	for want, e := range map[string]env{
		"both set":                  {"MC_AUTH_TOKEN": "secret", "MC_AUTH_TOKEN_FILE": file(t, "secret")},
		"no such file":              {"MC_AUTH_TOKEN_FILE": filepath.Join(t.TempDir(), "absent")},
		"is empty":                  {"MC_AUTH_TOKEN_FILE": file(t, "\n")},
		"several lines":             {"MC_AUTH_TOKEN_FILE": file(t, "secret\nsecret\n")},
		"but not MC_TLS_CA_FILE":    {"MC_TLS_REQUIRE_CLIENT_CERT": "1"},
		"neither true nor false":    locked.With("MC_TLS_REQUIRE_CLIENT_CERT", "always"),
		"only one of":               locked.With("MC_TLS_KEY_FILE", ""),
		"has no certificate":        locked.With("MC_TLS_CA_FILE", locked["MC_TLS_KEY_FILE"]),
		"does not match public key": locked.With("MC_TLS_KEY_FILE", testutil.Locked(t)["MC_TLS_KEY_FILE"]),
	} {
		err := new(security.Config).ReadEnv(e.Lookup)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

func TestARenewedCertificateComesIntoUseOnceItIsWhole(t *testing.T) {
	old, renewed, now := testutil.Locked(t), testutil.Locked(t), time.Now()
	current := security.Follow(old["MC_TLS_CERT_FILE"], old["MC_TLS_KEY_FILE"])
	first, _ := current(now)
	for i, name := range []string{"MC_TLS_CERT_FILE", "MC_TLS_KEY_FILE"} {
		if err := os.Rename(renewed[name], old[name]); err != nil {
			t.Fatal(err)
		}
		now = now.Add(time.Minute)
		if got, err := current(now); err != nil || got.Leaf.Equal(first.Leaf) != (i == 0) {
			t.Fatalf("the wrong certificate after %s was replaced, or %v", name, err)
		}
	}
}
