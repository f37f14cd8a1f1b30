package proctest

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// Master is a running mooncake_master.
type Master struct {
	*Process
	Addr string // for clients
	URL  string // of its pages, with no slash at the end
}

// StartMaster starts a master on loopback ports of its own, with its state in
// Dir, and waits until it serves.
func StartMaster(t testing.TB, flags ...string) *Master {
	t.Helper()
	m := LaunchMaster(t, Port(t), flags...)
	m.AwaitReady()
	return m
}

// LaunchMaster takes a port from Port and does not wait, as the members of a
// group must know each other's ports and are not ready alone.
func LaunchMaster(t testing.TB, port int, flags ...string) *Master {
	t.Helper()
	return LaunchMasterAs(t, Binary(t, "mooncake_master"), port, flags...)
}

// LaunchMasterAs is LaunchMaster with a program that was built elsewhere.
func LaunchMasterAs(t testing.TB, program string, port int, flags ...string) *Master {
	t.Helper()
	pages := Port(t)
	own := []string{"--rpc_address=127.0.0.1", fmt.Sprint("--rpc_port=", port),
		"--metrics_host=127.0.0.1", fmt.Sprint("--metrics_port=", pages)}
	return &Master{
		Process: Start(t, program, append(own, flags...)...),
		Addr:    fmt.Sprint("127.0.0.1:", port),
		URL:     fmt.Sprint("http://127.0.0.1:", pages),
	}
}

// AwaitReady waits until /ready says so.
func (m *Master) AwaitReady() {
	m.t.Helper()
	m.Await("is ready", func() error {
		_, err := m.page("/ready")
		return err
	})
}

// Segments returns the names that /get_all_segments lists.
func (m *Master) Segments() []string {
	m.t.Helper()
	body, err := m.page("/get_all_segments")
	if err != nil {
		m.t.Fatal(err)
	}
	return strings.Fields(body)
}

func (m *Master) page(path string) (string, error) {
	status, body, err := Fetch(http.MethodGet, m.URL+path, "")
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s gave %d: %s", path, status, body)
	}
	return body, err
}

// Fetch makes one HTTP request, through no proxy, and leaves no connection open.
func Fetch(method, url, body string) (status int, reply string, err error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// Holder is a running mooncake_client.
type Holder struct {
	*Process
	Name       string // of its segment
	Standalone string // the address that setup_dummy takes
}

// StartHolder starts a holder of size bytes on a loopback port of its own, and
// waits until they are in the pool. masters is a list as the flag takes it.
func StartHolder(t testing.TB, masters string, size int64, flags ...string) *Holder {
	t.Helper()
	return StartHolderAs(t, Binary(t, "mooncake_client"), masters, size, flags...)
}

// StartHolderAs is StartHolder with a program that was built elsewhere.
func StartHolderAs(t testing.TB, program, masters string, size int64, flags ...string) *Holder {
	t.Helper()
	name, port := fmt.Sprint("127.0.0.1:", Port(t)), Port(t)
	own := []string{"--master_server_address=" + masters, "--host=" + name, fmt.Sprint("--port=", port),
		fmt.Sprint("--global_segment_size=", size)}
	h := &Holder{Start(t, program, append(own, flags...)...), name, fmt.Sprint("127.0.0.1:", port)}
	h.AwaitReady()
	return h
}

// AwaitReady waits until the holder has mounted its segment.
func (h *Holder) AwaitReady() {
	h.t.Helper()
	h.AwaitLog("holding a segment")
}
