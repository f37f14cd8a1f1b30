package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/rdma"
	"github.com/mooncake/mooncake/security"
)

const (
	defaultMinPort = 12300
	defaultMaxPort = 14300
	defaultStall   = time.Second
	highestPort    = 65535
)

// Config holds an engine's settings. The zero value works.
type Config struct {
	// Host is the address that peers are given: "host" or "host:port", IPv6
	// included. Port 0 lets the kernel choose. The default is 127.0.0.1.
	Host string
	// Bind is the host to listen on, if that is not Host.
	Bind string
	// MinPort and MaxPort bound the search for a free port when Host has none.
	// The defaults are 12300 and 14300.
	MinPort, MaxPort int
	// Protocol is "tcp", the default, or "rdma", which allows that path too.
	Protocol string
	// Devices names the RDMA devices to use. Without any, all active ports are used.
	Devices []string
	// RDMA tunes that path.
	RDMA rdma.Settings
	// Force sends all of this engine's transfers over PathTCP or PathRDMA, even
	// on one host, and never over another path. It does not limit how peers reach
	// this engine. PathRDMA implies the protocol "rdma".
	Force Path
	// StallTimeout fails a transfer that has made no progress for this long, or that
	// keeps moving less than 64 KiB in that time.
	// The default is one second.
	StallTimeout time.Duration
	// Security holds the token and the TLS settings, for both directions.
	Security security.Config
	// Logger defaults to slog.Default().
	Logger *slog.Logger

	portVariables string // what errors name as the source of MinPort and MaxPort
}

// ReadEnv applies MC_FORCE_TCP, MC_FORCE_RDMA, MC_STALL_TIMEOUT_MS,
// MC_STORE_CLIENT_MIN_PORT, MC_STORE_CLIENT_MAX_PORT and the variables of
// rdma.Settings and security.Config. The lookup function is like os.LookupEnv.
func (c *Config) ReadEnv(lookup func(string) (string, bool)) error {
	var forceTCP, forceRDMA bool
	err := errors.Join(
		setting.FromEnv(lookup, "MC_FORCE_TCP", setting.ParseBool, &forceTCP),
		setting.FromEnv(lookup, "MC_FORCE_RDMA", setting.ParseBool, &forceRDMA),
		setting.FromEnv(lookup, "MC_STORE_CLIENT_MIN_PORT", setting.ParseInt, &c.MinPort),
		setting.FromEnv(lookup, "MC_STORE_CLIENT_MAX_PORT", setting.ParseInt, &c.MaxPort),
		setting.FromEnv(lookup, "MC_STALL_TIMEOUT_MS", setting.ParseMilliseconds, &c.StallTimeout),
		c.RDMA.ReadEnv(lookup),
		c.Security.ReadEnv(lookup),
	)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	case forceTCP && forceRDMA:
		return fmt.Errorf("%w: MC_FORCE_TCP and MC_FORCE_RDMA are both set; unset one", ErrInvalid)
	case forceTCP:
		c.Force = PathTCP
	case forceRDMA:
		c.Force = PathRDMA
	}
	return nil
}

// complete fills in the defaults and checks the result.
func (c *Config) complete() error {
	c.Host = cmp.Or(strings.TrimSpace(c.Host), "127.0.0.1")
	c.MinPort, c.MaxPort = cmp.Or(c.MinPort, defaultMinPort), cmp.Or(c.MaxPort, defaultMaxPort)
	c.Protocol = cmp.Or(strings.ToLower(strings.TrimSpace(c.Protocol)), string(PathTCP))
	c.StallTimeout = cmp.Or(c.StallTimeout, defaultStall)
	c.portVariables = cmp.Or(c.portVariables, storePortVariables)
	c.Logger = observe.LimitLog(c.Logger)
	switch {
	case c.MinPort < 1 || c.MinPort > c.MaxPort || c.MaxPort > highestPort:
		return fmt.Errorf("%w: %d to %d is not a range of ports; set %s in order, between 1 and %d",
			ErrInvalid, c.MinPort, c.MaxPort, c.portVariables, highestPort)
	case c.StallTimeout < time.Millisecond:
		return fmt.Errorf("%w: a stall timeout of %v is too short; give 1ms or more", ErrInvalid, c.StallTimeout)
	case c.Protocol != string(PathTCP) && c.Protocol != string(PathRDMA):
		return fmt.Errorf("%w: %q is unknown; use tcp or rdma", ErrProtocol, c.Protocol)
	case c.Force != "" && c.Force != PathTCP && c.Force != PathRDMA:
		return fmt.Errorf("%w: the path %q cannot be forced; use tcp or rdma", ErrInvalid, c.Force)
	}
	if err := c.RDMA.Check(); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}
