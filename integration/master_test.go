package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func TestMasterFlagSpellings(t *testing.T) {
	t.Parallel()
	// RPC, PAGES and META stand for ports. Every line names loopback addresses,
	// and a lease of an hour.
	for name, c := range map[string]struct {
		line     string
		metadata bool
	}{
		"underscores and equals signs": {"--rpc_address=127.0.0.1 --rpc_port=RPC --metrics_host=127.0.0.1 --metrics_port=PAGES " +
			"--http_metadata_server_host=127.0.0.1 --http_metadata_server_port=META --enable_http_metadata_server=yes " +
			"--default_kv_lease_ttl=3600000 --data_dir=state", true},
		"hyphens and following words": {"--rpc-address 127.0.0.1 --rpc-port RPC --metrics-host 127.0.0.1 --metrics-port PAGES " +
			"--http-metadata-server-host 127.0.0.1 --http-metadata-server-port META --enable-http-metadata-server true " +
			"--default-kv-lease-ttl 1h --data-dir state", true},
		"one dash and older names": {"-rpc_address 127.0.0.1 -port RPC -metrics_host=127.0.0.1 -metrics_port=PAGES " +
			"-http_metadata_server_host=127.0.0.1 -http_metadata_server_port=META -noenable_http_metadata_server " +
			"-default_kv_lease_ttl=60m -data_dir=state", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rpc, pages, meta := strconv.Itoa(proctest.Port(t)), strconv.Itoa(proctest.Port(t)), strconv.Itoa(proctest.Port(t))
			args := strings.Fields(strings.NewReplacer("RPC", rpc, "PAGES", pages, "META", meta).Replace(c.line))
			m := &proctest.Master{Process: proctest.Start(t, proctest.Binary(t, "mooncake_master"), args...),
				Addr: "127.0.0.1:" + rpc, URL: "http://127.0.0.1:" + pages}
			m.AwaitReady()

			status, _, err := proctest.Fetch(http.MethodGet, "http://127.0.0.1:"+meta+"/health", "")
			if c.metadata && status != http.StatusOK || !c.metadata && !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("the metadata port gave %d and %v; enabled is %v", status, err, c.metadata)
			}
			if files, err := os.ReadDir(filepath.Join(m.Dir, "state")); len(files) == 0 {
				t.Errorf("nothing is in the data folder: %v", err)
			}
			proctest.StartHolder(t, m.Addr, mib)
			store, keys := connect(t, m, engine.PathTCP), []string{"leased"}
			putAll(t, store, keys, kib, client.PutOptions{})
			checkAll(t, store, keys, kib)
			if err := store.Remove(t.Context(), keys[0], client.RemoveOptions{}); !errors.Is(err, client.ErrLeased) {
				t.Errorf("removal of a key just read gave %v, want ErrLeased", err)
			}
		})
	}
}

func TestMasterFlagsThatEndIt(t *testing.T) {
	t.Parallel()
	for flag, c := range map[string]struct {
		code int
		text string
	}{
		"--version":                           {0, sys.Version},
		"--help":                              {0, "--default_kv_lease_ttl"},
		"--rpc_prot=1":                        {1, "did you mean --rpc_port"},
		"--start_empty --peers=a:1,b:1":       {1, "for a lone master"},
		"--client_ttl=soon":                   {1, "client_ttl"},
		"--enable_http_metadata_server=maybe": {1, "enable_http_metadata_server"},
	} {
		m := proctest.LaunchMaster(t, proctest.Port(t), strings.Fields(flag)...)
		if code := m.Wait(); code != c.code || !strings.Contains(m.Log(), c.text) {
			t.Errorf("%s: exit code %d, want %d and %q in its output", flag, code, c.code, c.text)
		}
	}
}

func TestEveryFlagOfMooncakeIsKnown(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"master", "client"} {
		names, err := os.ReadFile("testdata/mooncake-0.3.14-" + command + "-flags")
		must(t, err)
		var flags []string
		for name := range strings.FieldsSeq(string(names)) {
			// These act as they are read, or print help.
			if !regexp.MustCompile(`^(help(|full|short|xml|package)|flagfile|(try)?fromenv|config_path|version)$`).MatchString(name) {
				flags = append(flags, "--"+name+"=0")
			}
		}
		if p := proctest.Start(t, proctest.Binary(t, "mooncake_"+command), append(flags, "--version")...); p.Wait() != 0 || len(flags) < 30 {
			t.Errorf("with %d flags, the %s says %s", len(flags), command, p.Log())
		}
	}
}

func TestTheTermsInForceAreShown(t *testing.T) {
	t.Parallel()
	m := launchWith(t, proctest.Port(t), []string{"MC_FORCE_TPC=1"}, "--default_kv_lease_ttl=7000", "--client_ttl=9",
		"--client_active_ttl_sec=20", "--client_suspicion_ttl_sec=5")
	m.AwaitLog("default_kv_lease_ttl=7s client_ttl=25s")
	m.AwaitLog("nearest=MC_FORCE_TCP")
	checkReply(t, get, m.URL+"/", "", 200, "for 7s (default_kv_lease_ttl). A client is expired after 25s")
	checkReply(t, get, m.URL+"/version", "", 200, `"version":"`+sys.Version)
}

func TestMasterPages(t *testing.T) {
	t.Parallel()
	m := proctest.StartMaster(t)
	_, body, err := proctest.Fetch(http.MethodGet, m.URL+"/health", "")
	must(t, err)
	var health map[string]any
	must(t, json.Unmarshal([]byte(body), &health))
	if health["status"] != "ok" || health["role"] != "leader" || health["service_ready"] != true || health["ha_state"] == nil {
		t.Errorf("/health gave %s", body)
	}

	// Launch scripts test for an empty body.
	checkPage(t, http.MethodGet, m.URL+"/get_all_segments", "", http.StatusOK, new(""))
	first := proctest.StartHolder(t, m.Addr, mib)
	connect(t, m, engine.PathTCP) // holds nothing, so is not listed
	checkPage(t, http.MethodGet, m.URL+"/get_all_segments", "", http.StatusOK, new(first.Name+"\n"))
	checkSegments(t, m, first.Name, proctest.StartHolder(t, m.Addr, mib).Name)
}

func TestMetadataRoutes(t *testing.T) {
	t.Parallel()
	port := proctest.Port(t)
	proctest.StartMaster(t, "--enable_http_metadata_server", "--http_metadata_server_host=127.0.0.1",
		fmt.Sprint("--http_metadata_server_port=", port))
	for _, step := range []struct {
		method, path, send string
		status             int
		reply              *string
	}{
		{http.MethodGet, "/health", "", http.StatusOK, new("OK")},
		{http.MethodGet, "/metadata?key=a%2Fb", "", http.StatusNotFound, nil},
		{http.MethodPut, "/metadata?key=a%2Fb", `{"v":1}`, http.StatusOK, nil},
		{http.MethodPut, "/metadata?key=a%2Fb", `{"v":2}`, http.StatusOK, nil},
		{http.MethodGet, "/metadata?key=a/b", "", http.StatusOK, new(`{"v":2}`)},
		{http.MethodDelete, "/metadata?key=a%2Fb", "", http.StatusOK, nil},
		{http.MethodDelete, "/metadata?key=a%2Fb", "", http.StatusNotFound, nil},
		{http.MethodGet, "/metadata?key=a%2Fb", "", http.StatusNotFound, nil},
		{http.MethodGet, "/metadata", "", http.StatusBadRequest, nil},
		{http.MethodPut, "/metadata?key=x/rpc_meta/y", "first", http.StatusOK, nil},
		{http.MethodPut, "/metadata?key=x/rpc_meta/y", "second", http.StatusBadRequest, nil},
		{http.MethodGet, "/metadata?key=x/rpc_meta/y", "", http.StatusOK, new("first")},
	} {
		checkPage(t, step.method, fmt.Sprint("http://127.0.0.1:", port, step.path), step.send, step.status, step.reply)
	}
}

// checkPage checks the reply's text too, unless wantReply is nil.
func checkPage(t *testing.T, method, url, send string, wantStatus int, wantReply *string) {
	t.Helper()
	status, reply, err := proctest.Fetch(method, url, send)
	must(t, err)
	if status != wantStatus {
		t.Errorf("%s %s gave %d %q, want %d", method, url, status, reply, wantStatus)
	} else if wantReply != nil && reply != *wantReply {
		t.Errorf("%s %s gave %q, want %q", method, url, reply, *wantReply)
	}
}
