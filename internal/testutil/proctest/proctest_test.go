package proctest

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	total := 0
	Main(m, map[string]WorkerFunc{
		"add": Handle(func(n int) (int, error) {
			total += n
			return total, nil
		}),
		"parent": Handle(func(dir string) (int, error) {
			p := Start(&recorder{dir: dir}, "sleep", "600")
			return p.Pid(), nil
		}),
	})
}

// recorder stands in for a test whose failure is expected.
type recorder struct {
	testing.TB
	dir      string
	failed   bool
	output   string
	cleanups []func()
}

func (r *recorder) Helper()          {}
func (r *recorder) TempDir() string  { return r.dir }
func (r *recorder) Failed() bool     { return r.failed }
func (r *recorder) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }

func (r *recorder) Logf(format string, args ...any) { r.output += fmt.Sprintf(format, args...) }

func (r *recorder) Errorf(format string, args ...any) {
	r.failed = true
	r.Logf(format, args...)
}

func TestVerdictAtTheEndOfATest(t *testing.T) {
	for _, c := range []struct {
		name, script string
		exits        bool
		want         []string // nil for a pass
	}{
		{"quiet", "echo up; exec sleep 600", false, nil},
		{"race", "echo 'WARNING: DATA RACE'; echo up; exec sleep 600", false, []string{"has a data race"}},
		{"crash", "echo last words; echo up; exit 3", true, []string{"exit status 3", "last words"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := &recorder{TB: t, dir: t.TempDir()}
			p := Start(r, "sh", "-c", c.script)
			p.AwaitLog("up")
			if c.exits {
				<-p.life.ended
			}
			for _, cleanup := range slices.Backward(r.cleanups) {
				cleanup()
			}
			if err := Gone(p.Pid()); err != nil {
				t.Error(err)
			}
			if r.failed != (c.want != nil) {
				t.Errorf("failed is %v, with output %q", r.failed, r.output)
			}
			for _, want := range c.want {
				if !strings.Contains(r.output, want) {
					t.Errorf("no %q in %q", want, r.output)
				}
			}
		})
	}
}

func TestWorkerFreezesThawsAndRestarts(t *testing.T) {
	w := StartWorker(t, "add")
	var total int
	w.Call(2, nil)
	w.Freeze()
	w.Send(3)
	if now, _ := status(strconv.Itoa(w.Pid())); now != "T" {
		t.Errorf("a frozen worker is in state %q", now)
	}
	w.Thaw()
	if w.Receive(&total); total != 5 {
		t.Errorf("total is %d, want 5", total)
	}
	w.Kill()
	w.Restart()
	if w.Call(4, &total); total != 4 {
		t.Errorf("total after a restart is %d, want 4", total)
	}
}

func TestRestartKeepsTheFolderAndStartsANewLog(t *testing.T) {
	p := Start(t, "sh", "-c", "printf x >> runs; cat runs")
	p.Wait()
	p.Restart()
	if code := p.Wait(); code != 0 || p.Log() != "xx" {
		t.Errorf("exit code %d and log %q, want 0 and xx", code, p.Log())
	}
}

func TestRestartAsChangesOnlyTheProgram(t *testing.T) {
	p := Start(t, "true", "word")
	p.Wait()
	p.RestartAs("echo")
	if p.Wait(); p.Log() != "word\n" {
		t.Errorf("the log is %q, want the word that echo was given", p.Log())
	}
}

func TestChildDiesWithItsParent(t *testing.T) {
	parent := StartWorker(t, "parent")
	var child int
	parent.Call(t.TempDir(), &child)
	if Gone(child) == nil {
		t.Fatal("the child did not start")
	}
	parent.Kill()
	Eventually(t, "the child ends", func() error { return Gone(child) })
}

func TestPortCanBeListenedOnAgain(t *testing.T) {
	addr := fmt.Sprint("127.0.0.1:", Port(t))
	for range 2 {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		listener.Close()
	}
}

func TestStoreSettingsAreNotInherited(t *testing.T) {
	t.Setenv("MC_FORCE_TCP", "1")
	p := Start(t, "sh", "-c", `echo "$MC_FORCE_TCP|$PATH"`)
	p.Wait()
	if want := "|" + os.Getenv("PATH") + "\n"; p.Log() != want {
		t.Errorf("the child saw %q, want %q", p.Log(), want)
	}
}
