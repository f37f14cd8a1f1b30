package ctl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

// shell runs commands against a master of the test's.
type shell struct {
	*testing.T
	env    map[string]string
	stdin  string
	holder *client.Client
}

// withoutMaster points at a port that nobody can listen on.
func withoutMaster(t *testing.T) shell {
	return shell{T: t, env: map[string]string{"MOONCAKE_MASTER": fmt.Sprint("127.0.0.1:", proctest.Port(t)), "MC_RPC_TIMEOUT_MS": "50"}}
}

func withPool(t *testing.T) shell {
	config := storetest.MasterConfig(t)
	config.LeaseTTL, config.ClientTTL = time.Hour, time.Hour
	m := storetest.Master(t, config)
	return shell{T: t, holder: storetest.Client(t, client.Config{SegmentSize: 8 << 20}, m.Addr()),
		env: map[string]string{"MOONCAKE_MASTER": m.Addr(), "MC_RPC_TIMEOUT_MS": "60000", "MC_STALL_TIMEOUT_MS": "60000", "MC_LOG_LEVEL": "error"}}
}

func (s shell) lookup(name string) (string, bool) {
	value, set := s.env[name]
	return value, set
}

func (s shell) with(stdin string) shell {
	s.stdin = stdin
	return s
}

func (s shell) run(code int, args ...string) (stdout, stderr string) {
	s.Helper()
	var out, errs bytes.Buffer
	got := Run(s.Context(), append([]string{name}, args...), Process{strings.NewReader(s.stdin), &out, &errs, s.lookup})
	if got != code || code != exitOK && errs.Len() == 0 {
		s.Fatalf("%q exits with %d, not %d, and says:\n%s%s", args, got, code, &out, &errs)
	}
	return out.String(), errs.String()
}

func (s shell) prints(want string, args ...string) {
	s.Helper()
	if got, _ := s.run(exitOK, args...); got != want {
		s.Errorf("%q prints %q, not %q", args, got, want)
	}
}

func decode[T any](s shell, code int, args ...string) (value T) {
	s.Helper()
	out, _ := s.run(code, append(args, "--json")...)
	if err := json.Unmarshal([]byte(out), &value); err != nil {
		s.Fatalf("%q prints %q: %v", args, out, err)
	}
	return value
}

type removal struct {
	Removed int
	Failed  []failure
}

func TestPutGetAndRemove(t *testing.T) {
	s, file, bytes := withPool(t), filepath.Join(t.TempDir(), "value"), string(storetest.Value(1, 100_001))
	s.run(exitNotFound, "get", "k", file)
	if _, err := os.Stat(file); err == nil {
		t.Error("a miss has made a file")
	}
	s.with(bytes).prints("", "put", "k")
	s.with("other").run(exitFailed, "put", "k")
	s.prints(bytes, "get", "k")
	s.run(exitNotFound, "get", "k", "--tenant_id=other")
	s.prints("", "get", "k", file)
	s.prints(`{"key":"1","size":100001}`+"\n", "put", "--json", "1", file)
	if got := decode[value](s, exitOK, "get", "1"); string(got.Bytes) != bytes {
		t.Errorf("the JSON has %d other bytes", len(got.Bytes))
	}
	s.with("new").run(exitOK, "put", "--replace", "k", "-")
	s.prints("new", "get", "k")
	s.run(exitFailed, "put", "empty")
	s.run(exitFailed, "put", "k2", file+"-missing")

	for _, keys := range [][]string{{"missing", "k"}, {"k", "missing"}} {
		if got := decode[removal](s, exitFailed, append([]string{"rm"}, keys...)...); got.Removed != 0 || len(got.Failed) != 2 {
			t.Errorf("removing a leased and a missing key gives %+v", got)
		}
	}
	s.run(exitNotFound, "rm", "--force", "1", "missing")
	s.prints("k\n", "ls")
	s.prints("0 removed\n", "rm", "--force", "--regex", "^x")
	s.run(exitFailed, "rm", "--regex", "(")
	s.prints("1 removed\n", "rm", "--all", "--force")
	s.prints("[]\n", "ls", "--json")
}

func TestKeysStayText(t *testing.T) {
	s := withPool(t)
	keys := []string{"plain@é", "two words", "line\nbreak", "tab\tbed", "\x1b[2Jclear", "nul\x00", "\xff\xfe", "\u009b31m", "del\x7f",
		"\u202eright", "<script>alert(1)</script>", `"quoted"`, `back\slash`, "%s%n", "-dash", "\U000e0001tag"}
	for _, key := range keys {
		if err := s.holder.Put(t.Context(), key, []byte(key)); err != nil {
			t.Fatal(err)
		}
	}
	slices.Sort(keys)
	printable := func(text string) {
		t.Helper()
		if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) || r == '\ufffd' }) {
			t.Errorf("a terminal would not show this as it is: %q", text)
		}
	}
	listing, _ := s.run(exitOK, "ls")
	lines := strings.Split(strings.TrimSuffix(listing, "\n"), "\n")
	items := decode[[]listed](s, exitOK, "ls", "--long")
	if len(lines) != len(keys) || len(items) != len(keys) {
		t.Fatalf("%d keys give %q and %+v", len(keys), lines, items)
	}
	for i, key := range keys {
		s.prints(key, "get", "--quoted", "--", lines[i])
		if item := items[i]; item.Key+string(item.Base64) != key || item.Size != int64(len(key)) || item.Segments[0] != s.holder.Name() {
			t.Errorf("%q is listed as %+v", key, item)
		}
		_, complaint := s.run(exitFailed, "rm", "--quoted", "--", lines[i])
		printable(complaint)
	}
	for _, flags := range [][]string{nil, {"--long"}, {"--json"}} {
		out, _ := s.run(exitOK, append([]string{"ls"}, flags...)...)
		printable(out)
	}
	s.prints(`"two words"`+"\n", "ls", "two ")
	if out, note := s.run(exitOK, "ls", "--limit=3"); strings.Count(out, "\n") != 3 || !strings.Contains(note, "more than 3") {
		t.Errorf("a limit of 3 gives %q and %q", out, note)
	}
}

func TestListingSpansPages(t *testing.T) {
	s, items := withPool(t), make([]client.Item, 4100)
	for i := range items {
		items[i] = client.Item{Key: fmt.Sprint(i), Slices: [][]byte{{1}}}
	}
	if err := errors.Join(s.holder.PutBatch(t.Context(), items, client.PutOptions{})...); err != nil {
		t.Fatal(err)
	}
	seen := map[string]bool{}
	for _, item := range decode[[]listed](s, exitOK, "ls") {
		seen[item.Key] = true
	}
	if len(seen) != len(items) {
		t.Errorf("%d of %d keys are listed", len(seen), len(items))
	}
	s.run(exitOK, "rm", "0") // Listing has leased nothing.
}

func TestGetSparesATerminal(t *testing.T) {
	s := withPool(t)
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	for text, want := range map[string]int{"plain\n": exitOK, "\x1b[2J": exitFailed} {
		s.with(text).run(exitOK, "put", "--replace", "k")
		if got := Run(t.Context(), []string{name, "get", "k"}, Process{nil, terminal, t.Output(), s.lookup}); got != want {
			t.Errorf("%q gives the exit code %d", text, got)
		}
	}
}

func TestStatusMembersAndDrain(t *testing.T) {
	s := withPool(t)
	s.with("value").run(exitOK, "put", "k")
	got := decode[status](s, exitOK, "status")
	if got.Keys != 1 || got.Capacity != 8<<20 || got.Used == 0 || len(got.Segments) != 1 || got.Segments[0].Name != s.holder.Name() {
		t.Errorf("the status is %+v", got)
	}
	if members := decode[[]map[string]string](s, exitOK, "members"); len(members) != 1 || members[0]["role"] != "leader" {
		t.Errorf("the members are %v", members)
	}
	s.run(exitFailed, "members", "--remove=")
	if table, _ := s.run(exitOK, "status"); !strings.Contains(table, s.holder.Name()+"  ok") || !strings.Contains(table, "of 8 MiB") {
		t.Errorf("the status is:\n%s", table)
	}
	s.run(exitFailed, "drain", "nobody:1")
	report := map[string]any{"drained": s.holder.Name(), "moved": 0.0, "moved_bytes": 0.0, "lost": 1.0, "lost_bytes": 5.0}
	if got := decode[map[string]any](s, exitOK, "drain", "--disk", s.holder.Name()); !maps.Equal(got, report) {
		t.Errorf("the drain gives %v", got)
	}
	if got := decode[diagnosis](s, exitFailed, "doctor", "--size=1MiB", "--protocol=tcp", "--gpus=none"); got.Failures != 1 {
		t.Errorf("the doctor says of a pool without segments: %+v", got)
	}
}

func TestExitCodesWithoutAMaster(t *testing.T) {
	s := withoutMaster(t).with("value")
	for _, line := range []string{"", "stats", "--json status", "status --jsn", "status extra", "get", "get a b c", "rm", "rm --all k",
		"rm --regex a b", "ls --limit=-1", `get --quoted "open`, "completion", "completion csh", "doctor --size=1", "doctor --gpus=x",
		"doctor --protocol=udp", "status --master_server_address=nohost", "status --master_server_address="} {
		if out, _ := s.run(exitUsage, strings.Fields(line)...); out != "" {
			t.Errorf("%q prints %q", line, out)
		}
	}
	s.run(exitUsage, "rm", "--regex", "")
	for _, line := range []string{"status", "ls", "get k", "put k", "rm k", "rm --all", "drain a:1", "members"} {
		if out, _ := s.run(exitNoMaster, strings.Fields(line)...); out != "" {
			t.Errorf("%q prints %q", line, out)
		}
	}
	for _, line := range []string{"--help", "help", "help get", "get -h"} {
		if out, _ := s.run(exitOK, strings.Fields(line)...); !strings.Contains(out, "write a value") {
			t.Errorf("%q prints %q", line, out)
		}
	}
}

func TestCompletion(t *testing.T) {
	s := withoutMaster(t)
	script, _ := s.run(exitOK, "completion", "bash")
	for typed, want := range map[string]string{"d": "drain doctor", "rm --f": "--force", "ls x --j": "--json", "put k fi": "", "completion z": "zsh"} {
		ask := `COMP_WORDS=(mooncakectl ` + typed + `); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _mooncakectl; echo "${COMPREPLY[*]}"`
		if out, err := exec.Command("bash", "-c", script+ask).CombinedOutput(); err != nil || string(out) != want+"\n" {
			t.Errorf("%q is completed by %q, not %q: %v", typed, out, want, err)
		}
	}
	for _, shell := range []string{"fish", "zsh"} {
		if script, _ := s.run(exitOK, "completion", shell); !strings.Contains(script, "hard_pin") {
			t.Errorf("%s gets:\n%s", shell, script)
		}
	}
}

func TestBeingDeniedExitsAsWithoutAMaster(t *testing.T) {
	s := withPool(t).with("value")
	s.env["MC_AUTH_TOKEN"] = "a token that the master does not have"
	for _, line := range []string{"status", "ls", "get k", "put k", "rm k", "drain a:1", "members"} {
		if _, said := s.run(exitNoMaster, strings.Fields(line)...); !strings.Contains(said, "access denied") {
			t.Errorf("%q says %q", line, said)
		}
	}
}
