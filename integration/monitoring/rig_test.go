package monitoring

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master"
)

const (
	mib = 1 << 20

	markupKey  = `"><script>window.owned = 1</script>`
	markupName = `<img src=x onerror="window.owned = 2">`
	markupHost = `</td></table><h1 id="owned">host</h1>`
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func startMaster(t *testing.T, lease time.Duration) *master.Master {
	config := storetest.MasterConfig(t)
	config.LeaseTTL, config.ClientTTL, config.OffloadWait = lease, time.Hour, time.Minute
	return storetest.Master(t, config)
}

func put(t *testing.T, c *client.Client, options client.PutOptions, size int, keys ...string) {
	t.Helper()
	items := make([]client.Item, len(keys))
	for i, key := range keys {
		items[i] = client.Item{Key: key, Slices: [][]byte{storetest.Value(i, size)}}
	}
	must(t, c.PutBatch(t.Context(), items, options)...)
}

// control makes calls of the test's own choosing.
func control(t *testing.T, m *master.Master, calls func(context.Context, wire.ControlClient) error) {
	t.Helper()
	link := masterlink.New([]string{m.Addr()}, time.Minute, socket.Dialer{})
	defer link.Close()
	must(t, link.Control(t.Context(), calls))
}

// openSessions opens n sessions, of the tenants that are named.
func openSessions(t *testing.T, m *master.Master, n int, tenant func(i int) string) {
	control(t, m, func(ctx context.Context, c wire.ControlClient) (err error) {
		for i := 0; i < n && err == nil; i++ {
			_, err = c.OpenSession(ctx, &wire.OpenSessionRequest{Nonce: uint64(i + 1), Tenant: tenant(i)})
		}
		return err
	})
}

// mountMarkup mounts one byte under a name that is no address, so nobody dials it.
func mountMarkup(t *testing.T, m *master.Master) {
	control(t, m, func(ctx context.Context, c wire.ControlClient) error {
		session, err := c.OpenSession(ctx, &wire.OpenSessionRequest{Nonce: 1})
		if err == nil {
			_, err = c.Mount(ctx, &wire.MountRequest{Session: session, Segment: &wire.Segment{Region: 1, Size: 1, Address: markupName, Host: markupHost}})
		}
		return err
	})
}

func fetch(t *testing.T, address, path string) string {
	t.Helper()
	status, body, err := proctest.Fetch(http.MethodGet, "http://"+address+path, "")
	if err != nil || status != http.StatusOK {
		t.Fatalf("%s gives %d, %v: %s", path, status, err, body)
	}
	return body
}

// scraped has each series under its name and labels.
type scraped map[string]float64

func scrape(t *testing.T, address string) scraped {
	t.Helper()
	series := scraped{}
	for line := range strings.Lines(fetch(t, address, "/metrics")) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			must(t, err)
			series[line[:at]] = value
		}
	}
	return series
}

// reported scrapes the master once it has the clients' reports, however loaded the machine is.
func reported(t *testing.T, m *master.Master, clients ...*client.Client) scraped {
	t.Helper()
	for _, c := range clients {
		must(t, c.Ping(t.Context()), c.Ping(t.Context()))
	}
	return scrape(t, m.HTTPAddr())
}

func (s scraped) check(t *testing.T, want scraped) {
	t.Helper()
	for name, value := range want {
		if got, there := s[name]; !there || got != value {
			t.Errorf("%s is %v (there: %v), want %v", name, got, there, value)
		}
	}
}
