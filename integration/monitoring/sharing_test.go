package monitoring

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/master"
)

const quotaRoute = "/api/v1/tenant_quotas"

func expect(t *testing.T, m *master.Master, method, path, body string, status int, text string) {
	t.Helper()
	if got, reply, err := proctest.Fetch(method, "http://"+m.HTTPAddr()+path, body); got != status || !strings.Contains(reply, text) {
		t.Errorf("%s %s gives %d, %v: %s; want %d and %s", method, path, got, err, reply, status, text)
	}
}

// writeQuotas replaces the file in one step, as a ConfigMap does.
func writeQuotas(t *testing.T, file, tenants string) {
	must(t, os.WriteFile(file+".new", []byte("version: 1\ntenants: ["+tenants+"]"), 0o600), os.Rename(file+".new", file))
}

func quotaConfig(t *testing.T, atQuota, tenants string) master.Config {
	config := storetest.MasterConfig(t)
	config.LeaseTTL, config.ClientTTL = time.Millisecond, time.Hour
	config.Quotas = master.QuotaConfig{File: filepath.Join(t.TempDir(), "quotas.yaml"), AtQuota: atQuota}
	writeQuotas(t, config.Quotas.File, tenants)
	return config
}

func TestQuotasFollowMooncakesContract(t *testing.T) {
	t.Parallel()
	config := quotaConfig(t, "refuse", "{name: a, quota: 2MB}, {name: default, quota: 1MB}")
	m := storetest.Master(t, config)
	stranger := storetest.Client(t, client.Config{SegmentSize: 4 * mib, Tenant: "stranger"}, m.Addr())
	a := storetest.Client(t, client.Config{Tenant: "a"}, m.Addr())
	if err := stranger.Put(t.Context(), "k", []byte("v")); !errors.Is(err, client.ErrNoQuota) {
		t.Errorf("a tenant that is not listed gets %v", err)
	}
	put(t, a, client.PutOptions{}, mib, "1", "2")
	if err := a.Put(t.Context(), "3", []byte("v")); !errors.Is(err, client.ErrOverQuota) || !errors.Is(err, client.ErrNoSpace) {
		t.Errorf("a tenant at its quota gets %v", err)
	}
	expect(t, m, http.MethodGet, quotaRoute+"?tenant_id=a", "", 200, `{"data":{"admission_closed":false,"charged_bytes":2097152,`+
		`"effective_quota_bytes":2097152,"has_explicit_policy":true,"over_quota":false,"requested_quota_bytes":2097152,"tenant_id":"a"},"success":true}`)
	expect(t, m, http.MethodGet, quotaRoute, "", 200, `"tenant_id":"default"}]`)
	expect(t, m, http.MethodGet, quotaRoute+"?tenant_id=stranger", "", 404, `"error_code":-704`)
	expect(t, m, http.MethodDelete, quotaRoute+"?tenant_id=stranger", "", 404, `"error_code":-704`)
	expect(t, m, http.MethodDelete, quotaRoute+"?tenant_id=a", "", 409, `"error_code":-1702`)
	for query, body := range map[string]string{"": `{"requested_quota_bytes": 1}`, "_a": `{"requested_quota_bytes": 1}`, "a": `{"requested_quota_bytes": 0}`} {
		expect(t, m, http.MethodPut, quotaRoute+"?tenant_id="+query, body, 400, `"error_code":-600`)
	}
	expect(t, m, http.MethodPut, quotaRoute+"?tenant_id=stranger", `{"requested_quota_bytes": 5242880}`, 200, `"effective_quota_bytes":2621440`)
	put(t, stranger, client.PutOptions{}, 10, "k")
	reported(t, m).check(t, scraped{`mooncake_tenant_quota_effective_bytes{tenant_id="a"}`: mib, `mooncake_tenant_quota_over_quota{tenant_id="a"}`: 1,
		`mooncake_tenant_quota_reject_total{reason="quota_exceeded",tenant_id="a"}`: 1, `mooncake_refusals_total{cause="quota"}`: 2,
		`mooncake_tenant_quota_requested_bytes_sum`: 8 * mib})

	// A file that breaks changes nothing, and an edit takes effect without a restart.
	writeQuotas(t, config.Quotas.File, "{name: a}")
	time.Sleep(1100 * time.Millisecond)
	expect(t, m, http.MethodGet, quotaRoute+"?tenant_id=a", "", 200, `"requested_quota_bytes":2097152`)
	writeQuotas(t, config.Quotas.File, "{name: a, quota: 1TB}")
	proctest.Eventually(t, "the tenant may put again", func() error { return a.Put(t.Context(), "3", []byte("v")) })
	expect(t, m, http.MethodGet, quotaRoute+"?tenant_id=default", "", 404, "")
	expect(t, m, http.MethodGet, quotaRoute+"?tenant_id=stranger", "", 200, `"requested_quota_bytes":5242880`)
}

func TestAQuotaFileThatHangsHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	config := quotaConfig(t, "", "{name: default, quota: 1MB}")
	m := storetest.Master(t, config)
	must(t, syscall.Mkfifo(config.Quotas.File+".new", 0o600), os.Rename(config.Quotas.File+".new", config.Quotas.File))
	writer, err := os.OpenFile(config.Quotas.File, os.O_WRONLY, 0) // This returns once the master reads.
	must(t, err)
	defer writer.Close()
	put(t, storetest.Client(t, client.Config{SegmentSize: mib}, m.Addr()), client.PutOptions{}, 10, "k")
	expect(t, m, http.MethodGet, quotaRoute, "", 200, `"charged_bytes":10`)
}

func TestQuotasAndPinsOutlastTheLeader(t *testing.T) {
	t.Parallel()
	peers := []string{fmt.Sprint("127.0.0.1:", proctest.Port(t)), fmt.Sprint("127.0.0.1:", proctest.Port(t)), fmt.Sprint("127.0.0.1:", proctest.Port(t))}
	var masters []*master.Master
	for _, address := range peers {
		config := quotaConfig(t, "", "{name: default, quota: 1MB}")
		config.Address, config.Peers = address, peers
		masters = append(masters, storetest.Master(t, config))
	}
	// onLeader makes a call that only the leader takes, and returns that one's place.
	onLeader := func(method, body, want string) (leader int) {
		proctest.Eventually(t, "a leader answers", func() error {
			leader = slices.IndexFunc(masters, func(m *master.Master) bool {
				_, reply, _ := proctest.Fetch(method, "http://"+m.HTTPAddr()+quotaRoute+"?tenant_id=default", body)
				return strings.Contains(reply, want)
			})
			if leader < 0 {
				return errors.New("none has")
			}
			return nil
		})
		return leader
	}
	leader := onLeader(http.MethodPut, `{"requested_quota_bytes": 3000}`, `"requested_quota_bytes":3000`)
	c := storetest.Client(t, client.Config{SegmentSize: 4 * mib}, peers...)
	put(t, c, client.PutOptions{}, 1000, "pinned")
	must(t, c.Pin(t.Context(), []string{"pinned"}, time.Hour)...)
	must(t, masters[leader].Close())
	masters = slices.Delete(masters, leader, leader+1)
	onLeader(http.MethodGet, "", `"requested_quota_bytes":3000`)
	for i := range 10 {
		proctest.Eventually(t, "a put evicts", func() error { return c.Put(t.Context(), fmt.Sprint(i), make([]byte, 1000)) })
	}
	var keys []string
	for key, err := range c.Keys(t.Context(), "") {
		must(t, err)
		keys = append(keys, key)
	}
	if len(keys) > 3 || !slices.Contains(keys, "pinned") {
		t.Errorf("the tenant has %q", keys)
	}
}

func TestTenantsAreShownWithoutQuotasAndWithBoundedLabels(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Millisecond)
	holder := storetest.Client(t, client.Config{SegmentSize: 2 * mib}, m.Addr())
	a := storetest.Client(t, client.Config{Tenant: markupName}, m.Addr())
	put(t, a, client.PutOptions{}, mib, "1")
	put(t, a, client.PutOptions{}, mib, "2")
	put(t, holder, client.PutOptions{HardPin: true}, mib/2, "k")
	_, err := a.Exists(t.Context(), "2", "1", "never")
	must(t, err)
	_, err = a.Get(t.Context(), "2")
	must(t, err)
	label := fmt.Sprintf("tenant_id=%q}", markupName)
	reported(t, m, a).check(t, scraped{"mooncake_tenant_bytes{" + label: mib, "mooncake_tenant_keys{" + label: 1,
		"mooncake_tenant_evict_bytes_total{" + label: mib, `mooncake_tenant_gets_total{result="hit",` + label: 1,
		"mooncake_tenant_prefix_hits_total{" + label: 1, "mooncake_tenant_exists_total{" + label: 3, `mooncake_tenant_keys{tenant_id="default"}`: 1,
		`mooncake_misses_total{cause="evicted"}`: 1, `mooncake_misses_total{cause="never_stored"}`: 1})
	if page := fetch(t, m.HTTPAddr(), "/"); strings.Contains(page, markupName) || !strings.Contains(page, "onerror") || !strings.Contains(page, a.Name()) {
		t.Errorf("the page is\n%s", page)
	}
	expect(t, m, http.MethodGet, quotaRoute, "", 409, `"error_code":-1011`)

	openSessions(t, m, 100, func(i int) string { return fmt.Sprint("tenant-", i) })
	s, series := scrape(t, m.HTTPAddr()), 0
	for name := range s {
		series += strings.Count(name, "mooncake_tenant_keys{")
	}
	if other := s[`mooncake_tenant_clients{tenant_id="_other"}`]; series != 65 || other != 38 {
		t.Errorf("there are %d series, and %v clients in the last", series, other)
	}
}

func TestALostHolderAndARemovalAreToldApart(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Millisecond)
	holder, c := storetest.Client(t, client.Config{SegmentSize: mib}, m.Addr()), storetest.Client(t, client.Config{}, m.Addr())
	put(t, c, client.PutOptions{}, mib/4, "lost", "removed")
	must(t, c.Remove(t.Context(), "removed", client.RemoveOptions{}), holder.Close())
	for range 2 { // The sweep comes in between, as a rule.
		_, err := c.Exists(t.Context(), "lost", "removed")
		must(t, err)
		time.Sleep(300 * time.Millisecond)
	}
	reported(t, m).check(t, scraped{`mooncake_misses_total{cause="lost"}`: 2, `mooncake_misses_total{cause="removed"}`: 2})
}
