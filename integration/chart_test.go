//go:build deploy

package integration

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

var chart, _ = filepath.Abs("../deploy/helm")

// try runs a program that knows of no cluster but one that its arguments name.
func try(t *testing.T, words ...string) *proctest.Process {
	return proctest.Start(t, "env", append([]string{"HOME=" + t.TempDir(), "KUBECONFIG=/dev/null"}, words...)...)
}

func tool(t *testing.T, words ...string) (output string) {
	t.Helper()
	p := try(t, words...)
	if p.Wait() != 0 {
		t.Fatalf("%q says %s", words, p.Log())
	}
	return p.Log()
}

// startAPIServer returns the flag by which helm and kubectl find it. It has no nodes, so no pod runs.
func startAPIServer(t *testing.T) (flag string) {
	dir, port := t.TempDir(), freePort(t)
	etcd, peer := "http://127.0.0.1:"+freePort(t), "http://127.0.0.1:"+freePort(t)
	try(t, "etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls="+peer)
	tool(t, "openssl", "genrsa", "-out", dir+"/key", "2048")
	must(t, os.WriteFile(dir+"/tokens", []byte("secret,admin,1,system:masters\n"), 0o600))
	must(t, os.WriteFile(dir+"/config", fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:%s", "insecure-skip-tls-verify": true}}],
		"users": [{"name": "c", "user": {"token": "secret"}}], "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}]}`, port), 0o600))
	server := try(t, "kube-apiserver", "--etcd-servers="+etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", "--secure-port="+port, "--cert-dir="+dir, "--token-auth-file="+dir+"/tokens",
		"--service-account-key-file="+dir+"/key", "--service-account-signing-key-file="+dir+"/key", "--service-account-issuer=test",
		"--service-cluster-ip-range=10.0.0.0/24")
	flag = "--kubeconfig=" + dir + "/config"
	server.Await("is ready", func() error {
		if p := try(t, "kubectl", flag, "get", "--raw=/readyz"); p.Wait() != 0 {
			return errors.New(p.Log())
		}
		return nil
	})
	return flag
}

func TestAnAPIServerTakesTheChart(t *testing.T) {
	t.Parallel()
	cluster := startAPIServer(t)
	tool(t, "helm", "lint", "--strict", chart)
	tool(t, "helm", cluster, "install", "pool", chart)
	tool(t, "helm", cluster, "upgrade", "pool", chart, "--set=engine.image=vllm,engine.gpus=2,holder.keepSegment=true,rdmaDevices.rdma/hca=1",
		"--set=master.flags={--client_ttl=20}")
	tool(t, "helm", cluster, "install", "lone", chart, "--set=master.replicas=1,master.storageClass=fast,protocol=tcp")
	released, err := exec.Command("git", "show", "a1adb1fa5276:deploy/kubernetes.yaml").Output()
	manifest := t.TempDir() + "/released.yaml"
	must(t, errors.Join(err, os.WriteFile(manifest, released, 0o600)))
	tool(t, "kubectl", cluster, "apply", "-f", manifest)
	tool(t, "helm", cluster, "install", "mooncake", chart, "--take-ownership", "--force-conflicts")
	objects := tool(t, "kubectl", cluster, "get", "statefulsets,daemonsets,deployments,configmaps", "--output=yaml")
	for _, want := range []string{"name: pool-engine", `rdma/hca: "1"`, `nvidia.com/gpu: "2"`, "--client_ttl=20", "MC_STORE_SEGMENT_DIR",
		"value: lone-master-0.lone-master.default.svc:50051\n", "storageClassName: fast"} {
		if !strings.Contains(objects, want) {
			t.Errorf("no object has %q", want)
		}
	}
	if p := try(t, "helm", "template", chart, "--set=holder.segmentGB=1"); p.Wait() == 0 || !strings.Contains(p.Log(), "segmentGB") {
		t.Errorf("a misspelt value gives %s", p.Log())
	}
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

func TestTheChartStartsAGroupAndAHolder(t *testing.T) {
	t.Parallel()
	containers := containersOf(t, tool(t, "helm", "template", "mooncake", chart, "--namespace=serving"))
	fields := map[string]string{"NODE_IP": "127.0.0.1", "MC_AUTH_TOKEN": "a token that is only for this test"}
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
