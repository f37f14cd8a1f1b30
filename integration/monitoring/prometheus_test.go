//go:build deploy

package monitoring

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func TestPrometheusAnswersTheDashboardAndTheAlerts(t *testing.T) {
	var shipped struct {
		Panels []struct{ Targets []struct{ Expr string } }
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	folder, err := filepath.Abs("../../deploy/monitoring")
	must(t, err)
	dashboard, err1 := os.ReadFile(folder + "/dashboard.json")
	rules, err2 := os.ReadFile(folder + "/alerts.yaml")
	must(t, err1, err2, json.Unmarshal(dashboard, &shipped), yaml.Unmarshal(rules, &shipped))
	if len(shipped.Panels) == 0 || len(shipped.Groups) != 1 {
		t.Fatalf("the files have %+v", shipped)
	}

	m, config, address := startMaster(t, time.Millisecond), t.TempDir()+"/prometheus.yml", fmt.Sprint("127.0.0.1:", proctest.Port(t))
	must(t, os.WriteFile(config, fmt.Appendf(nil, `{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [%q],
  scrape_configs: [{job_name: pool, static_configs: [{targets: [%q]}]}]}`, folder+"/alerts.yaml", m.HTTPAddr()), 0o600))
	prometheus := proctest.Start(t, "prometheus", "--config.file="+config, "--web.listen-address="+address)
	// answers waits until a query gives a number, or until it gives none.
	answers := func(query string, want bool, meanwhile func()) {
		t.Helper()
		query = strings.NewReplacer("$job", "pool", "$__rate_interval", "1m").Replace(query)
		prometheus.Await("answers "+query, func() error {
			meanwhile()
			status, body, err := proctest.Fetch(http.MethodGet, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query), "")
			if err == nil && (status != http.StatusOK || strings.Contains(body, `"value"`) != want || strings.Contains(body, "NaN")) {
				err = fmt.Errorf("%d: %s", status, body)
			}
			return err
		})
	}

	c, n := storetest.Client(t, client.Config{SegmentSize: 4 * mib}, m.Addr()), 0
	use := func() {
		n++
		put(t, c, client.PutOptions{}, mib, fmt.Sprint(n))
		_, err1 := c.Exists(t.Context(), fmt.Sprint(n), "absent")
		_, err2 := c.Get(t.Context(), fmt.Sprint(n))
		must(t, err1, err2)
	}
	for _, panel := range shipped.Panels {
		for _, target := range panel.Targets {
			answers(target.Expr, true, use)
		}
	}
	// In a sound pool each alert's figure is there, and is within its bound.
	alerts, bound := map[string]string{}, regexp.MustCompile(` [<>] [\d.]+$`)
	for _, rule := range shipped.Groups[0].Rules {
		alerts[rule.Alert] = rule.Expr
		answers(bound.ReplaceAllString(rule.Expr, ""), true, use)
		answers(rule.Expr, false, use)
	}

	answers(alerts["MooncakePutsRefused"], true, func() { _ = c.Put(t.Context(), "huge", make([]byte, 5*mib)) })
	answers(alerts["MooncakeGetsFail"], true, func() {
		c.GetBatch(t.Context(), []client.Read{{Key: fmt.Sprint(n), Slices: [][]byte{make([]byte, 1)}}})
	})
	must(t, c.Close())
	answers(`ALERTS{alertname="MooncakeNoMemory"}`, true, func() {})
	must(t, m.Close())
	answers(`ALERTS{alertname="MooncakeNoMaster"}`, true, func() {})
}
