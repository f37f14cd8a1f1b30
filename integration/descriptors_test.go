package integration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	fewFiles   = 256
	fewClients = fewFiles / 4
)

// startCrampedMasters starts a lone master or a group, each with a limit of fewFiles open files.
func startCrampedMasters(t *testing.T, count int) (masters []*proctest.Master, addresses []string) {
	var ports []int
	for range count {
		ports = append(ports, proctest.Port(t))
		addresses = append(addresses, fmt.Sprint("127.0.0.1:", ports[len(ports)-1]))
	}
	for i, port := range ports {
		pages := proctest.Port(t)
		args := []string{"-c", fmt.Sprint("ulimit -n ", fewFiles, ` && exec "$@"`), "sh", proctest.Binary(t, "mooncake_master"),
			"--rpc_address=127.0.0.1", fmt.Sprint("--rpc_port=", port), "--metrics_host=127.0.0.1", fmt.Sprint("--metrics_port=", pages),
			"--client_ttl=" + proctest.Patience.String()}
		if count > 1 {
			args = append(args, "--peers="+strings.Join(addresses, ","), "--data_dir=data")
		}
		masters = append(masters, &proctest.Master{Process: proctest.Start(t, "sh", args...), Addr: addresses[i], URL: fmt.Sprint("http://127.0.0.1:", pages)})
	}
	for _, m := range masters {
		m.AwaitReady()
	}
	return masters, addresses
}

func tryToJoin(t *testing.T, addresses []string) (*client.Client, error) {
	c, err := client.Open(t.Context(), client.Config{Masters: addresses, Timeout: proctest.Patience,
		Engine: engine.Config{Host: "127.0.0.1", Force: engine.PathTCP, StallTimeout: proctest.Patience}, Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		t.Cleanup(func() { _ = c.Close() })
	}
	return c, err
}

// atOnce runs step in n goroutines, and fails the test if any step fails.
func atOnce(t *testing.T, n int, step func(i int) error) {
	t.Helper()
	errs := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { errs[i] = step(i) })
	}
	running.Wait()
	must(t, errors.Join(errs...))
}

// useEveryLane has each client make calls and a heartbeat from as many threads as it has lanes.
func useEveryLane(t *testing.T, clients []*client.Client) {
	t.Helper()
	atOnce(t, len(clients)*wire.MaxLanes, func(i int) error {
		c := clients[i/wire.MaxLanes]
		for range 3 {
			if err := c.Remove(t.Context(), "absent", client.RemoveOptions{}); !errors.Is(err, client.ErrNotFound) {
				return fmt.Errorf("a removal gave %w", err)
			}
		}
		return c.Ping(t.Context())
	})
}

func wantOperatorsIn(t *testing.T, addresses []string) {
	t.Helper()
	for _, command := range []string{"status", "ls"} { // The second opens a session.
		ctl := proctest.Start(t, proctest.Binary(t, "mooncakectl"), command, "--master_server_address="+strings.Join(addresses, ","))
		if ctl.Wait() != 0 {
			t.Fatalf("mooncakectl %s said: %s", command, ctl.Log())
		}
	}
}

func TestMastersAtTheirLimitOfFilesKeepTheirClients(t *testing.T) {
	masters, addresses := startCrampedMasters(t, 3)
	clients := make([]*client.Client, fewClients)
	atOnce(t, fewClients, func(i int) (err error) {
		clients[i], err = tryToJoin(t, addresses)
		return err
	})
	check := func() {
		t.Helper()
		atOnce(t, fewClients, func(int) error {
			if _, err := tryToJoin(t, addresses); !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), "raise ulimit -n") {
				return fmt.Errorf("a newcomer got %w", err)
			}
			return nil
		})
		useEveryLane(t, clients)
		wantOperatorsIn(t, addresses)
	}
	check()

	link := masterlink.New(addresses, proctest.Patience, socket.Dialer{})
	defer link.Close()
	leader, _, err := link.Leader(t.Context())
	must(t, err)
	for _, m := range masters {
		if m.Addr == leader {
			m.Kill()
		}
	}
	check()
	for _, m := range masters {
		if log := m.Log(); strings.Contains(log, "too many open files") || strings.Contains(log, "was expired") {
			t.Fatalf("a master said: %s", log)
		}
	}
}

// A client of release 0.1.0 cannot do without a lane that it is refused, and does not close those that it has.
func TestLanesThatAClientKeepsOpenGiveWay(t *testing.T) {
	t.Parallel()
	_, addresses := startCrampedMasters(t, 1)
	link := masterlink.New(addresses, proctest.Patience, socket.Dialer{})
	defer link.Close()
	var sessions [2]*wire.Session
	for i := range sessions {
		must(t, link.Control(t.Context(), func(ctx context.Context, master wire.ControlClient) (err error) {
			sessions[i], err = master.OpenSession(ctx, &wire.OpenSessionRequest{Nonce: uint64(i + 1)})
			return err
		}))
	}
	call := func(lane *wire.Framer, session *wire.Session) {
		t.Helper()
		reply := &wire.Reply{}
		if must(t, errors.Join(lane.Send(&wire.Request{Session: session, Lookup: &wire.Lookup{}}), lane.Receive(reply))); reply.Found == nil {
			t.Fatalf("a lookup gave %v", reply)
		}
	}
	modest := openLane(t, addresses[0])
	call(modest, sessions[0])
	for range 2 * fewFiles {
		call(openLane(t, addresses[0]), sessions[1])
	}
	call(modest, sessions[0])
	wantOperatorsIn(t, addresses)
}

func TestAnIdleClientKeepsTwoConnectionsToItsMaster(t *testing.T) {
	t.Parallel()
	m := proctest.StartMaster(t)
	_, before := m.Descriptors()
	c := connect(t, m, engine.PathTCP)
	present(t, c, []string{"opens a lane"})
	m.Await("has only those for heartbeats and for a lane", func() error {
		if _, sockets := m.Descriptors(); sockets > before+2 {
			return fmt.Errorf("it has %d sockets, up from %d", sockets, before)
		}
		return nil
	})
	_, err := c.Mount(t.Context(), client.MountOptions{Size: mib}) // That takes gRPC again.
	must(t, err)
}
