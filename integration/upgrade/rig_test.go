//go:build upgrade

// Package upgrade runs today's build beside the last release, and compares their
// interfaces. `make test-upgrade` builds both and passes the flags.
package upgrade

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// version is a source tree, and the folder in which `make build` has built it.
type version struct{ name, source, build string }

var (
	released, today = &version{name: "released"}, &version{name: "today", source: "../.."}
	versions        = []*version{released, today}

	apidiff = flag.String("apidiff", "", "the apidiff program")
	python  = flag.String("python", "", "the Python interpreter")
)

func TestMain(m *testing.M) {
	flag.StringVar(&released.source, "released", "", "the release's source tree, built")
	flag.StringVar(&today.build, "build", "", "today's build folder")
	if flag.Parse(); released.source == "" {
		log.Fatal("run these tests with `make test-upgrade`")
	}
	// What run starts would otherwise take a developer's settings, as proctest's processes do not.
	for _, name := range matches(`(?m)^((?:MC|MOONCAKE)_\w+)=`, strings.Join(os.Environ(), "\n")) {
		_ = os.Unsetenv(name) // fails only for an invalid name
	}
	released.build = filepath.Join(released.source, "build")
	proctest.Main(m, nil)
}

func (v *version) command(name string) string { return filepath.Join(v.build, "bin", name) }

// startMasters starts a lone master or a group, and returns its list of addresses too.
// The masters take snapshots often, so that a folder holds a snapshot as well as a log.
func (v *version) startMasters(t *testing.T, n int, flags ...string) (masters []*proctest.Master, list string) {
	ports, addresses := make([]int, n), make([]string, n)
	for i := range n {
		ports[i] = proctest.Port(t)
		addresses[i] = fmt.Sprint("127.0.0.1:", ports[i])
	}
	list = strings.Join(addresses, ",")
	flags = append(flags, "--data_dir=data", "--snapshot_after=16KiB")
	if n > 1 {
		flags = append(flags, "--peers="+list)
	}
	for _, port := range ports {
		masters = append(masters, proctest.LaunchMasterAs(t, v.command("mooncake_master"), port, flags...))
	}
	for _, m := range masters {
		m.AwaitReady()
	}
	return masters, list
}

func (v *version) startHolder(t *testing.T, masters string, flags ...string) *proctest.Holder {
	return proctest.StartHolderAs(t, v.command("mooncake_client"), masters, 128<<20, flags...)
}

// startServer starts a command that takes --host and --port, and returns its URL.
func (v *version) startServer(t *testing.T, command string, flags ...string) string {
	port := proctest.Port(t)
	flags = append(flags, "--host=127.0.0.1", fmt.Sprint("--port=", port))
	proctest.Start(t, v.command(command), flags...).AwaitLog("serving /")
	return fmt.Sprint("http://127.0.0.1:", port)
}

// ctl runs mooncakectl, and returns its output.
func (v *version) ctl(t *testing.T, masters string, args ...string) string {
	t.Helper()
	return run(t, ".", v.command("mooncakectl"), append(args, "--master_server_address="+masters)...)
}

// loads are four programs of ./load: one of each version on each path.
type loads struct {
	t       *testing.T
	workers []*proctest.Worker
	// These are the load's request.
	Ledger map[string]int
	Peers  []string
	Stop   bool
}

// startLoads starts loads whose transfer engines find each other through a metadata server
// of version v. They also read all that earlier loads have entered in the ledger.
func (v *version) startLoads(t *testing.T, masters string, ledger map[string]int) *loads {
	l, metadata := &loads{t: t, Ledger: ledger}, v.startServer(t, "mooncake_http_metadata_server")+"/metadata"
	for _, client := range versions {
		for _, path := range []string{"tcp", "shm"} {
			name := fmt.Sprint(client.name, "-", path, "-", len(ledger))
			w := proctest.StartWorkerAs(t, filepath.Join(today.build, "upgrade", "load-"+client.name), name, name, path, masters, metadata)
			l.workers, l.Peers = append(l.workers, w), append(l.Peers, name)
		}
	}
	// A load answers only once its transfer engine has a name, so the first round asks for nothing.
	l.round(loads{})
	l.check()
	return l
}

func (l *loads) round(request loads) {
	l.t.Helper()
	for i, w := range l.workers {
		var puts int
		w.Call(request, &puts)
		l.Ledger[l.Peers[i]] = puts
	}
}

// check has each load read the values that it has not read yet. It fails if any call has failed so far.
func (l *loads) check() {
	l.t.Helper()
	l.round(*l)
}

// stop ends the loads, and returns the ledger of all their acknowledged puts. Each load
// first reads every value again, those that it and the loads before it put last included.
func (l *loads) stop() map[string]int {
	l.t.Helper()
	l.round(loads{Ledger: l.Ledger, Stop: true})
	for _, w := range l.workers {
		w.Wait()
	}
	return l.Ledger
}

// run runs a program to its end, and returns its standard output.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(stdout)
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
