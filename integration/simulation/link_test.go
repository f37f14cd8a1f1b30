//go:build simulation

package simulation

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/master"
)

// withFewFiles runs start under a lower limit of open files. A master reads the limit as it starts.
func withFewFiles(t *testing.T, limit uint64, start func()) {
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: usual.Max}))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual)) }()
	start()
}

// startCramped starts the nodes, with masters that have room for so many clients.
func (c *cluster) startCramped(clients int) {
	withFewFiles(c.t, uint64(4*clients), func() {
		for _, n := range c.nodes() {
			n.start()
		}
		c.awaitWhole()
	})
}

func TestClientsThatWereLongIdleKeepTheirPlacesAtAFullMaster(t *testing.T) {
	const clients = 16
	l := groupOf(1)
	l.inTurn = true
	simulate(t, l, func(t *testing.T, c *cluster) {
		c.startCramped(clients)
		var users []*user
		for range clients - l.holderCount {
			users = append(users, c.newUser())
		}
		time.Sleep(socket.IdleTimeout + time.Minute)
		config := c.home.current.clientConfig()
		config.Engine.Host = c.home.ip + ":0"
		began := time.Now()
		if _, err := client.Open(t.Context(), config); !errors.Is(err, client.ErrInvalid) || time.Since(began) > 100*ms {
			t.Fatalf("a newcomer got %v after %v", err, time.Since(began))
		}
		for _, u := range users {
			u.work(100*ms, 100*ms)
		}
	})
}

func TestAFollowerRelaysForEveryClientThatItsLeaderTakes(t *testing.T) {
	const clients = 32
	l := groupOf(3)
	l.inTurn = true
	simulate(t, l, func(t *testing.T, c *cluster) {
		c.startCramped(clients)
		var users []*user
		for range clients - l.holderCount {
			users = append(users, c.newUser())
		}
		leader := c.leader()
		c.Impair(testutil.Impairment{On: between(c.home, leader), Cut: true})
		c.Impair(testutil.Impairment{On: between(c.home, c.followers()[0]), Cut: true})
		time.Sleep(15 * time.Second)
		for _, u := range users {
			u.work(100*ms, time.Second)
		}
		if c.logged(leader, "was expired") {
			t.Fatal("a client was expired")
		}
	})
}

func TestHeartbeatsGoThroughAFollowerWithTLS(t *testing.T) {
	l := groupOf(3)
	l.inTurn = true
	simulate(t, l, func(t *testing.T, c *cluster) {
		locked := testutil.Locked(t).With("MC_TLS_SERVER_NAME", testutil.CertName).Config(t)
		c.tuneMaster = func(config *master.Config) { config.Security = locked }
		c.tuneClient = func(_ *node, config *client.Config) { config.Engine.Security = locked }
		for _, n := range c.nodes() {
			n.start()
		}
		c.awaitWhole()
		u := c.newUser(func(config *client.Config) { c.tuneClient(c.home, config) })
		c.Impair(testutil.Impairment{On: between(c.holders[0], c.leader()), Cut: true})
		u.work(13*time.Second, 100*ms)
	})
}
