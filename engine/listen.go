package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/mooncake/mooncake/internal/sys"
)

// listen opens the engine's port, and returns the address to advertise.
func listen(cfg Config) (net.Listener, string, error) {
	host, first, last, err := splitHost(cfg)
	if err != nil {
		return nil, "", err
	}
	bind := cmp.Or(strings.Trim(cfg.Bind, "[]"), host)
	local, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(bind, "0"))
	if err != nil {
		return nil, "", fmt.Errorf("%w: %w; give a name or an address of this host", ErrInvalid, err)
	}
	// A random start keeps engines that start together from trying the same ports.
	ports := last - first + 1
	start := rand.IntN(ports)
	for i := range ports {
		local.Port = first + (start+i)%ports
		listener, err := sys.Listen(local.String())
		if err == nil {
			return listener, net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)), nil
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return nil, "", fmt.Errorf("%w: %w; give an address of this host, and a port that this user may open", ErrInvalid, err)
		}
	}
	if ports == 1 {
		return nil, "", fmt.Errorf("%w: listen on %s: %w; choose another port", ErrInvalid, local, syscall.EADDRINUSE)
	}
	return nil, "", fmt.Errorf("%w: every port from %d to %d on %s: %w; widen the range with %s",
		ErrInvalid, first, last, bind, syscall.EADDRINUSE, cfg.portVariables)
}

// splitHost returns the host of cfg and the ports that it may take.
func splitHost(cfg Config) (host string, first, last int, err error) {
	bare := strings.TrimSuffix(strings.TrimPrefix(cfg.Host, "["), "]")
	if _, err := netip.ParseAddr(bare); err == nil || !strings.Contains(cfg.Host, ":") {
		return bare, cfg.MinPort, cfg.MaxPort, nil
	}
	host, text, _ := net.SplitHostPort(cfg.Host)
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || host == "" {
		return "", 0, 0, fmt.Errorf("%w: %q is not an address; write host, host:port or [IPv6]:port", ErrInvalid, cfg.Host)
	}
	return host, int(port), int(port), nil
}
