package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const pollInterval = 20 * time.Millisecond

// member is one master of a cluster, across its restarts.
type member struct {
	spec    childSpec
	process *child // nil while it is down
}

// startMasters starts a lone master or a group, and returns their addresses once they are ready.
func (c *cluster) startMasters(ctx context.Context, n int) (addresses []string, err error) {
	for range n {
		dir, err := os.MkdirTemp("", "mooncake_bench-")
		if err != nil {
			return nil, fmt.Errorf("%w; point TMPDIR at a folder that can be written", err)
		}
		// The master removes it too: whichever of the two is killed, the other remains.
		c.undo = append(c.undo, func() error { return os.RemoveAll(dir) })
		address, err := c.reservePort()
		pages, pagesErr := c.reservePort()
		if err := errors.Join(err, pagesErr); err != nil {
			return nil, fmt.Errorf("reserve a port: %w", err)
		}
		c.members = append(c.members, &member{spec: childSpec{DataDir: dir, Address: address, HTTPAddress: pages, Lease: c.lease}})
		addresses = append(addresses, address)
	}
	for _, m := range c.members {
		if n > 1 {
			m.spec.Peers = addresses
		}
		c.undo = append(c.undo, m.stop)
		if err := m.start(ctx); err != nil {
			return nil, err
		}
	}
	return addresses, c.awaitReady(ctx)
}

// reservePort binds a socket without listening. The kernel then gives the port
// to no one else while its master is down, yet lets that master listen on it.
func (c *cluster) reservePort() (address string, err error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	c.undo = append(c.undo, func() error { return unix.Close(fd) })
	err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, nameErr := unix.Getsockname(fd)
	if err := errors.Join(err, nameErr); err != nil {
		return "", err
	}
	return fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port), nil
}

func (m *member) start(ctx context.Context) (err error) {
	m.process, err = startChild(ctx, m.spec)
	return err
}

func (m *member) stop() error {
	if m.process == nil {
		return nil
	}
	_ = m.process.cmd.Process.Signal(unix.SIGCONT) // It may have been left frozen.
	return m.process.stop()
}

func (c *cluster) awaitReady(ctx context.Context) error {
	// It uses no proxy, whatever the environment says.
	web := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: childPatience}
	for _, m := range c.members {
		err := await(ctx, "the master at "+m.spec.Address+" is not ready", func() bool {
			reply, err := web.Get("http://" + m.spec.HTTPAddress + "/ready")
			return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func await(ctx context.Context, complaint string, done func() bool) error {
	for began := time.Now(); !done(); time.Sleep(pollInterval) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Since(began) > childPatience {
			return fmt.Errorf("%s after %v; MC_LOG_LEVEL=info shows what the masters do", complaint, childPatience)
		}
	}
	return nil
}
