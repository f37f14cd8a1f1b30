package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func settingsFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// checkReply fails unless the reply has that status, and want in its body.
func checkReply(t *testing.T, method, url, body string, status int, want string) {
	t.Helper()
	got, reply, err := proctest.Fetch(method, url, body)
	if err != nil || got != status || !strings.Contains(reply, want) {
		t.Errorf("%s %s gave %d %q, %v; want %d with %q", method, url, got, reply, err, status, want)
	}
}

func TestMasterRunsFromMooncakesFiles(t *testing.T) {
	t.Parallel()
	port, unused, pages := proctest.Port(t), proctest.Port(t), proctest.Port(t)
	config := settingsFile(t, "master.yaml", fmt.Sprintf("\ufeffrpc_port: %d\r\nrpc_interface: lo\r\nmetrics_port: '%d'\r\n"+
		"enable_ha: false\r\netcd_endpoints: a:1;b:2\r\nclient_live_ttl_sec: 60\r\nrepair_rtae: 1\r\n", unused, pages))
	flags := settingsFile(t, "flags", "--metrics_host=127.0.0.1\n--rpc_thread_num 4\n--log_dir=logs\n--config_path="+config)
	m := &proctest.Master{
		Process: proctest.Start(t, proctest.Binary(t, "mooncake_master"), "--flagfile", flags, fmt.Sprint("--port=", port)),
		Addr:    fmt.Sprint("127.0.0.1:", port), URL: fmt.Sprint("http://127.0.0.1:", pages),
	}
	m.AwaitReady()
	m.Terminate()
	log, err := os.ReadFile(filepath.Join(m.Dir, "logs", "mooncake_master.INFO"))
	must(t, err)
	for _, want := range []string{"address=" + m.Addr, "[enable_ha etcd_endpoints rpc_thread_num]", "did you mean repair_rate?"} {
		if strings.Count(string(log), want) != 1 {
			t.Errorf("%q is not in the log once:\n%s", want, log)
		}
	}
	if strings.Contains(m.Log(), "level=INFO") {
		t.Errorf("with --log_dir, standard error has:\n%s", m.Log())
	}
}

func TestCommandsRefuseByName(t *testing.T) {
	t.Parallel()
	// Should a refusal fail, the command still reaches nothing but this test's ports.
	closed := fmt.Sprint("127.0.0.1:", proctest.Port(t))
	own := map[string]string{
		"mooncake_master":      fmt.Sprintf(" --rpc_address=127.0.0.1 --rpc_port=%d --metrics_port=0", proctest.Port(t)),
		"mooncake_client":      " --host=127.0.0.1 --master_server_address=" + closed,
		"mc_store_rest_server": " --host=127.0.0.1 --port=0",
	}
	for line, want := range map[string]string{
		"mooncake_master --enable-ha true --etcd_endpoints=a:1":                "use --peers=",
		"mooncake_master --enable_snapshot --snapshot_object_store_type=s3":    "use --data_dir",
		"mooncake_master --enable_multi_tenants -tenant_quota_connector_uri=q": "open q: no such file",
		"mooncake_master --enable_kv_events":                                   "needs --kv_events_bind_endpoint",
		"mooncake_master --allocation_strategy cxl":                            "--global_segment_size",
		"mooncake_master --rpc_interface=absent0":                              "--rpc_interface: absent0",
		"mooncake_master --metrics_port=70000":                                 `--metrics_port: "70000" is not a port`,
		"mooncake_master --log_dir=/dev/null/logs":                             "--log_dir",
		"mooncake_client --global_segment_size 4 GB":                           `"GB" is not a flag`,
		"mooncake_client --host=127.0.0.1:1 --port=1":                          "change one",
		"mooncake_client --master_server_addr=a:1":                             "did you mean --master_server_address?",
		"mc_store_rest_server":                                                 "MOONCAKE_MASTER",
		"mc_store_rest_server -Dglobal_segment_size=50%":                       `global_segment_size: "50%" is not a size`,
	} {
		command, flags, _ := strings.Cut(line, " ")
		p := proctest.Start(t, proctest.Binary(t, command), strings.Fields(own[command]+" "+flags)...)
		if code := p.Wait(); code != 1 || !strings.Contains(p.Log(), want) {
			t.Errorf("%s exited with %d and said %q; want 1 and %q", line, code, p.Log(), want)
		}
	}
}

func TestEveryCommandWarnsOfAVariableThatNothingReads(t *testing.T) {
	t.Parallel()
	closed := fmt.Sprint("127.0.0.1:", proctest.Port(t))
	for command, flags := range map[string]string{
		"mooncakectl":                   "status --master_server_address=" + closed,
		"mooncake_bench":                "--threads=0",
		"mooncake_http_metadata_server": "--host=127.0.0.1 --port=0",
	} {
		p := proctest.Start(t, "env", append([]string{"MC_FORCE_TPC=1", "MC_RPC_TIMEOUT_MS=50", proctest.Binary(t, command)}, strings.Fields(flags)...)...)
		p.AwaitLog("nearest=MC_FORCE_TCP")
		if command == "mooncake_http_metadata_server" {
			p.Terminate()
		} else {
			p.Wait()
		}
	}
}

func TestAHolderServesItsOwnRoutes(t *testing.T) {
	t.Parallel()
	m, pages := proctest.StartMaster(t), proctest.Port(t)
	proctest.StartHolder(t, m.Addr, 4*mib, "--threads", "4", "--enable_http_server", "true", fmt.Sprint("--http_port=", pages))
	url := fmt.Sprint("http://127.0.0.1:", pages)
	checkReply(t, http.MethodGet, url+"/health", "", 200, `{"status":"healthy","code":0}`)
	checkReply(t, http.MethodGet, url+"/metrics", "", 200, "\nmooncake_client_healthy 1\n")
	m.Kill()
	checkReply(t, http.MethodGet, url+"/health", "", 503, `"code":2`)
}

func TestRESTService(t *testing.T) {
	t.Parallel()
	m, port := proctest.StartMaster(t, "--default_kv_lease_ttl=1h"), proctest.Port(t)
	config := settingsFile(t, "store.json", `{"local_hostname": "127.0.0.1", "metadata_server": "P2PHANDSHAKE",
		"master_server_address": "`+m.Addr+`", "global_segment_size": "1 TB"}`)
	p := proctest.Start(t, proctest.Binary(t, "mc_store_rest_server"), "--config", config, "-Dglobal_segment_size=4mb",
		"--host=127.0.0.1", "--port", fmt.Sprint(port), "--max-wait-time", "120")
	p.AwaitLog("size=\"4 MiB\"")
	for _, step := range []struct {
		request, body string
		status        int
		want          string
	}{
		{"PUT put", `{"key": "org/model@1", "value": "<b>é"}`, 200, `{"status":"success"}`},
		{"PUT put", `{"key": "b", "value": "2"}`, 200, "success"},
		{"PUT put", `{"key": "c", "value": "3"}`, 200, "success"},
		{"PUT put", `{"key": "d"}`, 400, "two strings"},
		{"PUT put", `{"key": "d", "value": 4}`, 400, "two strings"},
		{"PUT put", "{\"key\": \"d\", \"value\": \"\xff\"}", 400, "not UTF-8"},
		{"PUT put", `{"key": "d", "value": ""}`, 400, "empty"},
		{"GET get/org/model@1", "", 200, "<b>é"},
		{"GET exist/org%2Fmodel@1", "", 200, `{"exists":true}`},
		{"GET get/d", "", 404, "no such key"},
		{"GET exist/d", "", 200, `{"exists":false}`},
		{"DELETE remove/org/model@1", "", 500, "leased"},
		{"DELETE remove/b", "", 200, "success"},
		{"DELETE remove/b", "", 500, "no such key"},
		{"DELETE remove_all", "", 200, "success removed 1 keys"},
		{"POST mount", "", 501, "not offered"},
	} {
		method, route, _ := strings.Cut(step.request, " ")
		checkReply(t, method, fmt.Sprintf("http://127.0.0.1:%d/api/%s", port, route), step.body, step.status, step.want)
	}
	p.Terminate()
	checkSegments(t, m)
}
