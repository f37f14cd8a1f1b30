package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/wire"
)

// groupMember is a master that clients and peers reach through a proxy.
type groupMember struct {
	*proctest.Master
	port  int
	proxy *storetest.Proxy
}

// masterGroup lists the members that a test expects to take part.
type masterGroup []*groupMember

// planGroup gives n members their addresses, and starts none.
func planGroup(t *testing.T, n int) (g masterGroup) {
	for range n {
		port := proctest.Port(t)
		g = append(g, &groupMember{port: port, proxy: storetest.NewProxy(t, func() string { return fmt.Sprint("127.0.0.1:", port) })})
	}
	return g
}

func startGroup(t *testing.T, flags ...string) masterGroup {
	g := planGroup(t, 3)
	for _, m := range g {
		m.launch(t, g, flags...)
	}
	g.awaitReady()
	return g
}

// launch starts the member with a new folder, unless flags name one. Its client
// TTL is long, so that load expires nobody.
func (m *groupMember) launch(t *testing.T, peers masterGroup, flags ...string) {
	own := []string{"--peers=" + peers.addresses(), "--data_dir=data", "--client_ttl=" + proctest.Patience.String()}
	m.Master = proctest.LaunchMaster(t, m.port, append(own, flags...)...)
}

func (m *groupMember) folder() string { return m.Dir + "/data" }

func (m *groupMember) role(t *testing.T) (role *wire.Role) {
	t.Helper()
	m.Await("gives its role", func() (err error) {
		role, _, err = masterlink.AskRole(t.Context(), m.Addr, socket.Dialer{})
		return err
	})
	return role
}

type memberHealth struct {
	Role  string `json:"role"`
	Ready bool   `json:"service_ready"`
}

func (m *groupMember) health() (h memberHealth, err error) {
	status, body, err := proctest.Fetch(http.MethodGet, m.URL+"/health", "")
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("/health gave %d: %s", status, body)
	}
	return h, errors.Join(err, json.Unmarshal([]byte(body), &h))
}

// notReady returns nil if both routes say that the member is not ready.
func (m *groupMember) notReady() error {
	h, healthErr := m.health()
	status, _, err := proctest.Fetch(http.MethodGet, m.URL+"/ready", "")
	if h.Ready || status != http.StatusServiceUnavailable {
		err = errors.Join(err, fmt.Errorf("/health says %+v, and /ready gives %d", h, status))
	}
	return errors.Join(healthErr, err)
}

// holdRaft holds back the messages to this member that contain text, and what
// follows them on their connections.
func (m *groupMember) holdRaft(text string) {
	m.proxy.Filter(func(c storetest.Chunk) storetest.Verdict {
		if socket.Protocol(c.Greeting[len(c.Greeting)-1]) == socket.ProtoRaft && !c.Reply && bytes.Contains(c.Data, []byte(text)) {
			return storetest.Hold
		}
		return storetest.Pass
	})
}

// cutOff parts a member from the others. Clients still reach it.
func (g masterGroup) cutOff(t *testing.T, m *groupMember) {
	id := m.role(t).Member // Each of Raft's requests names its sender.
	m.holdRaft("")
	for _, other := range g.without(m) {
		other.holdRaft(id)
	}
}

func (g masterGroup) heal() {
	for _, m := range g {
		m.proxy.Filter(nil)
	}
}

func (g masterGroup) addresses() string {
	var addresses []string
	for _, m := range g {
		addresses = append(addresses, m.proxy.Addr())
	}
	return strings.Join(addresses, ",")
}

func (g masterGroup) without(m *groupMember) masterGroup {
	return slices.DeleteFunc(slices.Clone(g), func(other *groupMember) bool { return other == m })
}

func (g masterGroup) awaitReady() {
	for _, m := range g {
		m.AwaitReady()
	}
}

// leader waits until /health shows one leader, and standbys beside it.
func (g masterGroup) leader(t *testing.T) (leader *groupMember) {
	t.Helper()
	proctest.Eventually(t, "one member leads", func() error {
		roles := map[string]int{}
		for _, m := range g {
			h, err := m.health()
			if err != nil {
				return err
			}
			if roles[h.Role]++; h.Role == "leader" {
				leader = m
			}
		}
		if roles["leader"] != 1 || roles["standby"] != len(g)-1 {
			return fmt.Errorf("the roles are %v", roles)
		}
		return nil
	})
	return leader
}

func (g masterGroup) connect(t *testing.T) *client.Client {
	t.Helper()
	return connect(t, &proctest.Master{Addr: g.addresses()}, engine.PathTCP)
}

const (
	groupValueSize = 100
	groupCallers   = 3
)

// groupLoad keeps calls in flight. Each step stores a pinned value, which no
// eviction may excuse the loss of, and reads it back.
type groupLoad struct {
	client *client.Client
	stop   func()

	mu     sync.Mutex
	stored [groupCallers][]string
	err    error
}

func startGroupLoad(t *testing.T, c *client.Client) *groupLoad {
	l, stopped := &groupLoad{client: c}, make(chan struct{})
	var running sync.WaitGroup
	for caller := range groupCallers {
		running.Go(func() {
			for step := 0; l.step(t.Context(), caller, fmt.Sprint("load-", caller, "-", step)); step++ {
				select {
				case <-stopped:
					return
				case <-time.After(20 * time.Millisecond):
				}
			}
		})
	}
	l.stop = sync.OnceFunc(func() { close(stopped); running.Wait() })
	t.Cleanup(l.stop)
	l.advance(t)
	return l
}

func (l *groupLoad) step(ctx context.Context, caller int, key string) bool {
	value := valueOf(key, groupValueSize)
	err := l.client.PutBatch(ctx, []client.Item{{Key: key, Slices: [][]byte{value}}}, client.PutOptions{HardPin: true})[0]
	if got, getErr := l.client.Get(ctx, key); !bytes.Equal(got, value) {
		err = errors.Join(err, fmt.Errorf("get %s gave %d bytes that are not its value", key, len(got)), getErr)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stored[caller], l.err = append(l.stored[caller], key), errors.Join(l.err, err)
	return err == nil
}

func (l *groupLoad) progress(t *testing.T) [groupCallers][]string {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	must(t, l.err)
	return l.stored
}

// advance waits until every caller has begun and ended a few more steps.
func (l *groupLoad) advance(t *testing.T) {
	t.Helper()
	before := l.progress(t)
	proctest.Eventually(t, "calls go on", func() error {
		for caller, keys := range l.progress(t) {
			if len(keys) < len(before[caller])+3 {
				return fmt.Errorf("caller %d waits", caller)
			}
		}
		return nil
	})
}

// finish fails the test if a call has failed, or an acknowledged put is gone.
func (l *groupLoad) finish(t *testing.T) {
	t.Helper()
	l.advance(t)
	l.stop()
	for _, keys := range l.progress(t) {
		checkAll(t, l.client, keys, groupValueSize)
	}
}
