package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/mooncake/mooncake/internal/sys"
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

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

type container struct {
	Image     string
	Command   []string
	Env       []struct{ Name, Value string }
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

func containersOf(t *testing.T, manifest string) map[string]container {
	containers := map[string]container{}
	for decoder := yaml.NewDecoder(strings.NewReader(manifest)); ; {
		var object struct {
			Kind string
			Spec struct {
				Template struct {
					Spec struct{ Containers []container }
				}
			}
		}
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return containers
		}
		must(t, err)
		for _, c := range object.Spec.Template.Spec.Containers {
			if containers[object.Kind] = c; c.Image != "mooncake-go:"+sys.Version {
				t.Errorf("the %s has the image %s, and the release is %s", object.Kind, c.Image, sys.Version)
			}
		}
	}
}

// expand does what the kubelet does. The fields come from elsewhere than the manifest.
func (c container) expand(names *strings.Replacer, fields map[string]string) (variables, words []string) {
	var known []string
	for _, variable := range c.Env {
		value := names.Replace(strings.NewReplacer(known...).Replace(variable.Value + fields[variable.Name]))
		known, variables = append(known, "$("+variable.Name+")", value), append(variables, variable.Name+"="+value)
	}
	for _, word := range c.Command {
		words = append(words, strings.NewReplacer(known...).Replace(word))
	}
	return variables, words
}

func TestTheKubernetesManifestStartsAGroupAndAHolder(t *testing.T) {
	t.Parallel()
	containers := containersOf(t, deployed(t, "kubernetes.yaml"))
	fields := map[string]string{"NAMESPACE": "serving", "NODE_IP": "127.0.0.1", "MC_AUTH_TOKEN": "a token that is only for this test"}
	var ports, pages, pairs []string
	for i := range 3 {
		ports, pages = append(ports, freePort(t)), append(pages, freePort(t))
		pairs = append(pairs, fmt.Sprintf("mooncake-master-%d.mooncake-master.serving.svc:50051", i), "127.0.0.1:"+ports[i])
	}
	names, master, holder := strings.NewReplacer(pairs...), containers["StatefulSet"], containers["DaemonSet"]
	variables, words := master.expand(names, fields)
	onlyLoopback(t, variables)
	var masters []*proctest.Process
	for i := range ports {
		masters = append(masters, launch(t, variables, words, "=50051", "="+ports[i], "=9003", "="+pages[i]))
	}
	for i, m := range masters {
		awaitPage(m, pages[i], master.Liveness.HTTPGet.Path)
		awaitPage(m, pages[i], master.Readiness.HTTPGet.Path)
	}

	variables, words = holder.expand(names, fields)
	onlyLoopback(t, variables)
	data, health := freePort(t), freePort(t)
	p := launch(t, variables, words, "]:12300", "]:"+data, "=50052", "="+freePort(t), "=9300", "="+health, "=16GiB", "=8MiB")
	awaitPage(p, health, holder.Readiness.HTTPGet.Path)
	checkHolder(t, p, variables, "127.0.0.1:"+data)
}

// onlyLoopback keeps a name that the manifest has changed from being looked up.
func onlyLoopback(t *testing.T, variables []string) {
	t.Helper()
	if !slices.ContainsFunc(variables, regexp.MustCompile(`^MOONCAKE_MASTER=(127\.0\.0\.1:\d+,?){3}$`).MatchString) {
		t.Fatalf("the masters are not the StatefulSet's three pods: %q", variables)
	}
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
