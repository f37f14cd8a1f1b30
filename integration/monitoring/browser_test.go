//go:build browser

package monitoring

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

var (
	screenshot = flag.String("screenshot", "", "file for a picture of the page")
	busy       = flag.Duration("busy", 2*time.Second, "how long to use the pool, which fills the charts")
)

type object = map[string]any

// browser is a WebDriver session in Chromium.
type browser struct {
	t   *testing.T
	url string
}

func startBrowser(t *testing.T) *browser {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v; install chromium and chromium-driver", err)
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	driver := exec.Command("chromedriver", fmt.Sprint("--port=", free.Addr().(*net.TCPAddr).Port))
	must(t, driver.Start())
	t.Cleanup(func() {
		_ = driver.Process.Kill()
		_ = driver.Wait()
	})
	b := &browser{t, "http://" + free.Addr().String()}
	proctest.Eventually(t, "chromedriver answers", func() error {
		_, _, err := proctest.Fetch(http.MethodGet, b.url+"/status", "")
		return err
	})
	args := []string{"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--window-size=1280,1900"}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root with it.
	}
	var session struct{ SessionID string }
	b.call(http.MethodPost, "/session", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions": object{"binary": chromium, "args": args}}}}, &session)
	b.url += "/session/" + session.SessionID
	t.Cleanup(func() { b.call(http.MethodDelete, "", nil, nil) })
	return b
}

func (b *browser) call(method, path string, request object, value any) {
	b.t.Helper()
	var body bytes.Buffer
	if request != nil {
		must(b.t, json.NewEncoder(&body).Encode(request))
	}
	r, err := http.NewRequest(method, b.url+path, &body)
	must(b.t, err)
	response, err := http.DefaultClient.Do(r)
	must(b.t, err)
	defer response.Body.Close()
	var reply struct{ Value json.RawMessage }
	if must(b.t, json.NewDecoder(response.Body).Decode(&reply)); response.StatusCode != http.StatusOK {
		b.t.Fatalf("%s: %s", path, reply.Value)
	}
	if value != nil {
		must(b.t, json.Unmarshal(reply.Value, value))
	}
}

func (b *browser) evaluate(expression string) (text string) {
	b.t.Helper()
	b.call(http.MethodPost, "/execute/sync", object{"script": "return String(" + expression + ")", "args": []any{}}, &text)
	return text
}

// await waits until the page shows each of the texts in that element.
func (b *browser) await(id string, texts ...string) {
	b.t.Helper()
	proctest.Eventually(b.t, "the page shows "+id, func() error {
		shown := b.evaluate(fmt.Sprintf("document.querySelector('#%s:not([hidden])')?.innerText", id))
		for _, text := range texts {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("%q lacks %q", shown, text)
			}
		}
		return nil
	})
}

func (b *browser) typeInto(selector, keys string) {
	var element map[string]string
	b.call(http.MethodPost, "/element", object{"using": "css selector", "value": selector}, &element)
	for _, id := range element {
		b.call(http.MethodPost, "/element/"+id+"/value", object{"text": keys}, nil)
	}
}

func TestThePageInABrowser(t *testing.T) {
	m := storetest.Master(t, quotaConfig(t, "borrow", "{name: default, quota: 12MB}, {name: '"+markupName+"', quota: 6MB}, {name: idle, quota: 12MB}"))
	b := startBrowser(t)
	b.call(http.MethodPost, "/url", object{"url": "http://" + m.HTTPAddr()}, nil)
	b.await("holders", "No memory is mounted")

	// From here on, the page must keep up by itself.
	near := storetest.Client(t, client.Config{SegmentSize: 8 * mib}, m.Addr())
	storetest.Client(t, client.Config{SegmentSize: 16 * mib, DiskPath: t.TempDir(), DiskLimit: 64 * mib}, m.Addr())
	far := storetest.Client(t, client.Config{Tenant: markupName, Engine: engine.Config{Force: engine.PathTCP}}, m.Addr())
	put(t, near, client.PutOptions{HardPin: true}, 1234, markupKey)
	for i, began := 0, time.Now(); i < 150 || time.Since(began) < *busy; i++ {
		c := []*client.Client{near, far, far}[i%3]
		put(t, c, client.PutOptions{}, mib/2, fmt.Sprint(i))
		_, _ = c.Get(t.Context(), fmt.Sprint(i-i*i%200))
		_, err := c.Exists(t.Context(), fmt.Sprint(i), fmt.Sprint(i-3), fmt.Sprint(i-3*(i*i%40)))
		must(t, err)
		time.Sleep(20 * time.Millisecond)
	}
	mountMarkup(t, m)
	b.await("masters", "leader")
	b.await("tenants", markupName, "idle", "asked for 12 MiB")
	b.await("clients", far.Name(), markupName)
	b.await("sizing", "lru", "0.25×", "8×")
	b.await("causes", "Never stored", "Lost with a holder")
	b.await("holders", near.Name(), "tcp", "shm", "own", markupName, markupHost)

	const enter = "\uE007"
	b.typeInto("[name=key]", markupKey+enter)
	b.await("found", markupKey, "1,234 bytes", "hard")
	for _, claim := range []string{
		"window.owned === undefined && !document.images.length && document.scripts.length == 1",
		fmt.Sprintf("document.querySelector('[name=key]').value == %q", markupKey),
		"[...document.querySelectorAll('svg')].filter(chart => chart.querySelector('rect')).length == 4",
		"document.querySelector('#sizing polyline').getBoundingClientRect().height > 5",
		"getComputedStyle(document.querySelector('.grid')).display == 'grid'",
		"performance.getEntriesByType('resource').every(asset => asset.name.startsWith(location.origin))",
	} {
		if b.evaluate(claim) != "true" {
			t.Errorf("it is false that %s", claim)
		}
	}
	if *screenshot != "" {
		var picture []byte
		b.call(http.MethodGet, "/screenshot", nil, &picture)
		must(t, os.WriteFile(*screenshot, picture, 0o644))
	}

	must(t, m.Close())
	b.await("stale", "does not answer")
}
