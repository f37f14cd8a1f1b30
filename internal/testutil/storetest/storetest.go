// Package storetest starts masters and clients inside a test's own process, on
// loopback, and stops them when it ends.
package storetest

import (
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/master"
)

// patience is long, so that a loaded machine fails no test.
const patience = time.Minute

// Logger writes to the test's log.
func Logger(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// MasterConfig returns the defaults, with free ports and a new data folder.
func MasterConfig(t testing.TB) master.Config {
	config := master.DefaultConfig()
	config.Address, config.HTTPAddress = "127.0.0.1:0", "127.0.0.1:0"
	config.DataDir, config.Logger = t.TempDir(), Logger(t)
	return config
}

// Master starts a master.
func Master(t testing.TB, config master.Config) *master.Master {
	t.Helper()
	m, err := master.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

// Client opens a client. Timeouts that config leaves out are long.
func Client(t testing.TB, config client.Config, masters ...string) *client.Client {
	t.Helper()
	config.Masters = masters
	if config.Logger == nil {
		config.Logger = Logger(t)
	}
	if config.Timeout == 0 {
		config.Timeout = patience
	}
	if config.Engine.StallTimeout == 0 {
		config.Engine.StallTimeout = patience
	}
	c, err := client.Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Value returns bytes that differ by seed and by position.
func Value(seed, size int) []byte {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16), byte(seed >> 24)}).Read(value)
	return value
}
