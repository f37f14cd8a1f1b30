package integration

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// These run the command lines of the files in deploy/. Only addresses, ports,
// folders and sizes are replaced, so that several hosts fit on loopback.

func deployed(t *testing.T, name string) string {
	text, err := os.ReadFile("../deploy/" + name)
	must(t, err)
	return string(text)
}

// launch runs words, whose first names a command, with variables as NAME=VALUE.
// Each old text among the pairs becomes the new.
func launch(t *testing.T, variables, words []string, pairs ...string) *proctest.Process {
	t.Helper()
	args := slices.Concat(variables, []string{proctest.Binary(t, words[0])})
	replacer := strings.NewReplacer(append(pairs, "0.0.0.0", "127.0.0.1", "/var/lib/mooncake", t.TempDir())...)
	for _, word := range words[1:] {
		args = append(args, replacer.Replace(word))
	}
	return proctest.Start(t, "env", args...)
}

func freePort(t *testing.T) string { return fmt.Sprint(proctest.Port(t)) }

func awaitPage(p *proctest.Process, port, path string) {
	p.Await("serves "+path, func() error {
		status, body, err := proctest.Fetch(http.MethodGet, "http://127.0.0.1:"+port+path, "")
		if err == nil && status != http.StatusOK {
			err = fmt.Errorf("%d: %s", status, body)
		}
		return err
	})
}

// checkHolder waits for a holder, and has the doctor move bytes to the address that it should advertise.
func checkHolder(t *testing.T, holder *proctest.Process, variables []string, address string) {
	t.Helper()
	holder.AwaitLog("holding a segment")
	p := launch(t, append(variables, "MC_STALL_TIMEOUT_MS=60000", "MC_RPC_TIMEOUT_MS=60000"),
		[]string{"mooncakectl", "doctor", "--size=1MiB", "--protocol=tcp", "--gpus=none"})
	if p.Wait() != 0 || !regexp.MustCompile(`ok +pattern +tcp to `+address).MatchString(p.Log()) {
		t.Errorf("the doctor says:\n%s", p.Log())
	}
	holder.Kill()
}

func TestTheSystemdUnitsStartAMasterAndAHolder(t *testing.T) {
	t.Parallel()
	port, pages, data := freePort(t), freePort(t), freePort(t)
	settings := map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^(\w+)=(.*)$`).FindAllStringSubmatch(deployed(t, "systemd/mooncake.env"), -1) {
		settings[match[1]] = match[2]
	}
	settings["MASTERS"], settings["SEGMENT_SIZE"] = "127.0.0.1:"+port, "8MiB"
	execStart := func(unit string) []string {
		text := strings.ReplaceAll(deployed(t, "systemd/"+unit), "\\\n", " ")
		line := regexp.MustCompile(`(?m)^ExecStart=/usr/local/bin/(.*)$`).FindStringSubmatch(text)[1]
		return strings.Fields(os.Expand(line, func(name string) string {
			if settings[name] == "" {
				t.Errorf("%s uses %s, which mooncake.env does not set", unit, name)
			}
			return settings[name]
		}))
	}
	awaitPage(launch(t, nil, execStart("mooncake-master.service"), "=50051", "="+port, "=9003", "="+pages), pages, "/ready")
	holder := launch(t, nil, execStart("mooncake-holder.service"), "1:12300", "1:"+data, "=50052", "="+freePort(t))
	checkHolder(t, holder, []string{"MOONCAKE_MASTER=127.0.0.1:" + port}, "127.0.0.1:"+data)
}

func TestTheDockerfileStartsAMaster(t *testing.T) {
	t.Parallel()
	var words []string
	must(t, json.Unmarshal([]byte(regexp.MustCompile(`(?m)^CMD (.*)$`).FindStringSubmatch(deployed(t, "Dockerfile"))[1]), &words))
	pages := freePort(t)
	words = append(words, "--rpc_address=127.0.0.1", "--rpc_port="+freePort(t), "--metrics_host=127.0.0.1", "--metrics_port="+pages)
	awaitPage(launch(t, nil, words), pages, "/ready")
}

func TestAHolderListensAtOneAddressAndAdvertisesAnother(t *testing.T) {
	t.Parallel()
	m, port := proctest.StartMaster(t), freePort(t)
	holder := proctest.StartHolder(t, m.Addr, mib, "--host=127.0.0.2:"+port, "--bind_address=127.0.0.1")
	checkSegments(t, m, "127.0.0.2:"+port)
	for _, address := range []string{"127.0.0.1:" + port, holder.Standalone} {
		conn, err := net.Dial("tcp", address)
		must(t, err)
		must(t, conn.Close())
	}
}
