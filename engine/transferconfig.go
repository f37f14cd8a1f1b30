package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/mooncake/mooncake/internal/setting"
)

const (
	defaultMinTransferPort = 15000
	defaultMaxTransferPort = 17000
	defaultTransferTimeout = 30 * time.Second
	// minEnvTimeout is Mooncake's floor for MC_TRANSFER_TIMEOUT.
	minEnvTimeout = 5 * time.Second

	storePortVariables    = "MC_STORE_CLIENT_MIN_PORT and MC_STORE_CLIENT_MAX_PORT"
	transferPortVariables = "MC_MIN_RPC_PORT and MC_MAX_RPC_PORT"
)

// TransferConfig holds the settings of Transfers. The zero value works.
type TransferConfig struct {
	// Engine says where to listen and which paths to use. Its ports default to
	// 15000 and 17000. With a metadata service, Host defaults to an address at
	// which the service's other users are likely to reach this host. Its StallTimeout
	// bounds only the calls of a store that shares the engine.
	Engine Config
	// Metadata is the URL of an HTTP metadata service, as in
	// http://host:8080/metadata. Peers then call this end Name, which may be any
	// text. Without one, they call it by its address, and Name is not used.
	Metadata, Name string
	// Timeout, plus a nanosecond for each byte, bounds a transfer. The default is 30 seconds.
	Timeout time.Duration
}

// ReadEnv applies MC_MIN_RPC_PORT, MC_MAX_RPC_PORT, MC_TRANSFER_TIMEOUT and the
// variables of Config other than its ports. If Metadata is set, it also applies
// MC_TCP_BIND_ADDRESS. The lookup function is like os.LookupEnv.
func (c *TransferConfig) ReadEnv(lookup func(string) (string, bool)) error {
	minPort, maxPort := c.Engine.MinPort, c.Engine.MaxPort
	if err := c.Engine.ReadEnv(lookup); err != nil {
		return err
	}
	c.Engine.MinPort, c.Engine.MaxPort = minPort, maxPort
	if host, _ := lookup("MC_TCP_BIND_ADDRESS"); c.Metadata != "" {
		c.Engine.Host = cmp.Or(strings.TrimSpace(host), c.Engine.Host)
	}
	err := errors.Join(
		setting.FromEnv(lookup, "MC_MIN_RPC_PORT", setting.ParseInt, &c.Engine.MinPort),
		setting.FromEnv(lookup, "MC_MAX_RPC_PORT", setting.ParseInt, &c.Engine.MaxPort),
		setting.FromEnv(lookup, "MC_TRANSFER_TIMEOUT", parseTransferTimeout, &c.Timeout),
	)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}

func parseTransferTimeout(text string) (time.Duration, error) {
	timeout, err := setting.ParseDuration(text, time.Second)
	return max(timeout, minEnvTimeout), err
}

// complete fills in the defaults, checks the result, and returns the metadata service if there is one.
func (c *TransferConfig) complete(ctx context.Context) (*nameService, error) {
	c.Engine.MinPort = cmp.Or(c.Engine.MinPort, defaultMinTransferPort)
	c.Engine.MaxPort = cmp.Or(c.Engine.MaxPort, defaultMaxTransferPort)
	c.Engine.portVariables = transferPortVariables
	switch c.Timeout = cmp.Or(c.Timeout, defaultTransferTimeout); {
	case c.Timeout < time.Millisecond:
		return nil, fmt.Errorf("%w: a timeout of %v is too short; give 1ms or more", ErrInvalid, c.Timeout)
	case c.Metadata == "":
		return nil, nil
	case c.Name == "":
		return nil, fmt.Errorf("%w: the name is empty; give one that peers are to use", ErrInvalid)
	}
	names, err := newNameService(c.Metadata, c.Engine.Security)
	if err != nil || c.Engine.Host != "" {
		return names, err
	}
	toService, err := names.localAddress(ctx)
	if err != nil {
		return nil, err
	}
	interfaces, _ := net.InterfaceAddrs()
	c.Engine.Host = likelyAddress(c.Name, toService, interfaces).String()
	return names, nil
}

// likelyAddress guesses where peers reach a host that reaches the metadata
// service from toService. The name is never looked up: it may be any text.
func likelyAddress(name string, toService netip.Addr, interfaces []net.Addr) netip.Addr {
	if host, _, err := net.SplitHostPort(name); err == nil {
		name = host
	}
	named, err := netip.ParseAddr(strings.Trim(name, "[]"))
	switch {
	case err == nil && !named.IsUnspecified() && (!named.IsLoopback() || toService.IsLoopback()):
		return named
	case !toService.IsLoopback() || name == "localhost":
		return toService
	}
	for _, a := range interfaces {
		if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().IsGlobalUnicast() && p.Addr().Is4() == toService.Is4() {
			return p.Addr()
		}
	}
	return toService
}
