package faults

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/testutil/workload"
	"github.com/mooncake/mooncake/internal/wire"
)

const (
	masterCount = 3
	holderCount = 3
	// A holder listens here, on the port of the proxy that it advertises.
	holderHost = "127.0.0.9"
)

// cluster is a store in which every connection goes through a proxy.
type cluster struct {
	profile
	t        *testing.T
	seed     uint64
	tally    tally
	journals string
	network  network
	masters  []*master
	// The first holder is never killed, frozen or cut off from the masters, so
	// that many pinned values have no excuse for going.
	holders, clients []*member
	lives            int
	diary            []entry
}

type master struct {
	*proctest.Master
	proxy *storetest.Proxy
	id    string
}

// member is a process with a client in it.
type member struct {
	*proctest.Worker
	proxy *storetest.Proxy // if it is a holder
	setup setup
}

func startCluster(t *testing.T, p profile, seed uint64, total tally) *cluster {
	c := &cluster{profile: p, t: t, seed: seed, tally: total, journals: t.TempDir()}
	t.Cleanup(c.showDiary)
	peers := c.startMasters()
	for i := range holderCount {
		var proxy *storetest.Proxy
		known := make(chan struct{})
		proxy = c.network.add(t, func() string {
			<-known
			_, port, _ := net.SplitHostPort(proxy.Addr())
			return net.JoinHostPort(holderHost, port)
		})
		close(known)
		// The last holder makes calls too, as an engine with a segment does.
		s := setup{Masters: peers, Name: proxy.Addr(), Calls: i == holderCount-1}
		if c.keeps() && i > 0 {
			s.SegmentDir = testutil.TmpfsDir(t)
		}
		c.holders = append(c.holders, c.startMember(proxy, s))
	}
	for i := range p.Clients {
		// Checksums would hide wrong bytes behind a second replica, so most puts have none.
		c.clients = append(c.clients, c.startMember(nil, setup{Masters: peers, Calls: true, Checksum: i == 0}))
	}
	return c
}

// keeps reports whether the memory of the holders that are killed outlives them. That is so in two rounds of three.
func (c *cluster) keeps() bool { return c.seed%3 != 0 }

func (c *cluster) startMasters() (peers []string) {
	var ports []int
	for range masterCount {
		port := proctest.Port(c.t)
		m := &master{proxy: c.network.add(c.t, func() string { return fmt.Sprint("127.0.0.1:", port) })}
		c.masters, ports, peers = append(c.masters, m), append(ports, port), append(peers, m.proxy.Addr())
	}
	for i, m := range c.masters {
		// With so short a lease, space is reused while slow readers are still at it.
		m.Master = proctest.LaunchMaster(c.t, ports[i], "--peers="+strings.Join(peers, ","),
			"--default_kv_lease_ttl=20ms", fmt.Sprint("--client_ttl=", c.ClientTTL), "--snapshot_after=128KiB")
	}
	for _, m := range c.masters {
		m.Await("gives its id", func() error {
			role, err := m.role()
			m.id = role.GetMember()
			return err
		})
	}
	return peers
}

func (m *master) role() (*wire.Role, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	role, _, err := masterlink.AskRole(ctx, m.Addr, socket.Dialer{})
	return role, err
}

// leader returns nil during an election.
func (c *cluster) leader() *master {
	for _, m := range c.masters {
		if role, _ := m.role(); role.GetServing() {
			return m
		}
	}
	return nil
}

func (c *cluster) startMember(proxy *storetest.Proxy, s setup) *member {
	m := &member{Worker: proctest.StartWorker(c.t, "member"), proxy: proxy, setup: s}
	c.begin(m)
	return m
}

// begin sets a new process going. It joins the store in its own time.
func (c *cluster) begin(m *member) {
	c.lives++
	m.setup.Profile, m.setup.Seed, m.setup.Life = c.profile, c.seed, c.lives
	m.setup.Journal = filepath.Join(c.journals, fmt.Sprint(c.lives))
	if len(c.holders) > 0 {
		m.setup.PinTo = c.holders[0].setup.Name
	}
	m.Call(request{Begin: &m.setup}, nil)
}

func (m *member) ask(r request) (answer reply) {
	m.Call(r, &answer)
	return answer
}

// awaitProgress waits until the group is whole, each holder is mounted, and each
// client has had more calls of each kind succeed.
func (c *cluster) awaitProgress() {
	for _, m := range c.masters {
		m.AwaitReady()
	}
	for _, m := range c.holders {
		m.awaitMore(workload.Steady)
	}
	for _, m := range c.clients {
		m.awaitMore(workload.Put, workload.Pin, workload.Get)
	}
}

func (m *member) awaitMore(ops ...workload.Op) {
	before := m.ask(request{}).Succeeded
	m.Await("makes progress", func() error {
		now := m.ask(request{}).Succeeded
		// The first may have been under way already.
		if i := slices.IndexFunc(ops, func(o workload.Op) bool { return now[o] < before[o]+2 }); i >= 0 {
			return fmt.Errorf("%s has succeeded %d times since", ops[i], now[ops[i]]-before[ops[i]])
		}
		return nil
	})
}

func (c *cluster) checkPaths() {
	for _, m := range c.clients {
		m.Await("reaches all holders over "+string(c.Path), func() error {
			paths := m.ask(request{Paths: true}).Paths
			if !slices.Equal(paths, slices.Repeat([]string{string(c.Path)}, holderCount)) {
				return fmt.Errorf("its paths are %q", paths)
			}
			return nil
		})
	}
}

// finish ends the load, reads every pinned value once more, and returns the history.
func (c *cluster) finish() []workload.Record {
	for _, m := range slices.Concat(c.clients, c.holders) {
		m.ask(request{Rest: true})
	}
	var unread []string
	for _, r := range readJournals(c.t, c.journals) {
		if r.Op == workload.Pin && r.Outcome == workload.Succeeded {
			unread = append(unread, r.Key)
		}
	}
	reader := c.clients[0]
	reader.Await("finds each pinned value present or absent", func() error {
		if unread = reader.ask(request{Read: unread}).Unread; len(unread) > 0 {
			return fmt.Errorf("%d are neither, such as %s", len(unread), unread[0])
		}
		return nil
	})
	for _, m := range c.holders {
		m.awaitMore(workload.Steady)
	}
	for _, m := range slices.Concat(c.clients, c.holders) {
		m.Kill()
	}
	return readJournals(c.t, c.journals)
}
