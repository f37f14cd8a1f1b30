package proctest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// logTail is how much of a log a failed test shows.
const logTail = 16 << 10

// Process is a program that a test has started, across its restarts.
type Process struct {
	// Dir is its working folder, XDG_STATE_HOME and TMPDIR.
	Dir string

	t       testing.TB
	name    string
	logPath string
	prepare func() *exec.Cmd
	life    *life
}

// life is one execution.
type life struct {
	cmd      *exec.Cmd
	logStart int
	ended    chan struct{}
	awaited  bool // the test has seen it end, so that end is no crash
}

// Start starts a program. It inherits the environment, less the store's own
// variables, so that a developer's settings cannot change a test.
func Start(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	return start(t, filepath.Base(program), func() *exec.Cmd { return exec.Command(program, args...) })
}

func start(t testing.TB, name string, prepare func() *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Dir: t.TempDir(), t: t, name: name, logPath: filepath.Join(t.TempDir(), "log"), prepare: prepare}
	p.launch()
	t.Cleanup(p.finish)
	return p
}

func (p *Process) launch() {
	p.t.Helper()
	// A file, unlike a pipe, never makes the process wait for the test.
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		p.t.Fatal(err)
	}
	defer log.Close()
	cmd := p.prepare()
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.Dir, log, log
	cmd.Env = append(environment(p.Dir), cmd.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	l := &life{cmd: cmd, logStart: len(p.wholeLog()), ended: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the starting thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in ProcessState
			close(l.ended)
		}
	}()
	if err := <-started; err != nil {
		p.t.Fatalf("start %s: %v", p.name, err)
	}
	p.life = l
}

func environment(dir string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "MC_") || strings.HasPrefix(entry, "MOONCAKE_")
	})
	// The race detector would otherwise sleep for a second at each exit.
	return append(inherited, "XDG_STATE_HOME="+dir, "TMPDIR="+dir, "GORACE=atexit_sleep_ms=0")
}

// Pid returns the id of the latest execution.
func (p *Process) Pid() int { return p.life.cmd.Process.Pid }

// Log returns the standard output and error of the latest execution.
func (p *Process) Log() string { return p.wholeLog()[p.life.logStart:] }

func (p *Process) wholeLog() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		p.t.Fatal(err)
	}
	return string(text)
}

func (p *Process) hasEnded() bool {
	select {
	case <-p.life.ended:
		return true
	default:
		return false
	}
}

// Await is Eventually, except that it fails at once if the process ends.
func (p *Process) Await(what string, check func() error) {
	p.t.Helper()
	Eventually(p.t, p.name+" "+what, func() error {
		p.t.Helper()
		ended := p.hasEnded()
		err := check()
		if err != nil && ended {
			p.t.Fatalf("%s ended before it %s: %v", p.name, what, err)
		}
		return err
	})
}

// AwaitLog waits until the latest execution has written text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	p.Await("logs a line", func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("no %q in its log", text)
		}
		return nil
	})
}

// Signal sends a signal, and does not wait for its effect.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	if err := p.life.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("send %q to %s: %v", signal, p.name, err)
	}
}

// Wait waits for the process to end. It returns the exit code, or -1 for a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.life.ended:
	case <-time.After(Patience):
		p.t.Fatalf("%s has not ended within %v", p.name, Patience)
	}
	p.life.awaited = true
	return p.life.cmd.ProcessState.ExitCode()
}

// Kill is kill -9. It returns once the process has ended.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Terminate sends SIGTERM, and fails the test unless the process exits with 0.
func (p *Process) Terminate() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if p.Wait() != 0 {
		p.t.Fatalf("%s answered SIGTERM with %v", p.name, p.life.cmd.ProcessState)
	}
}

// Freeze sends SIGSTOP. It returns once every thread has stopped, which is
// some time after the signal was sent.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	p.Await("stops", func() error { return allStopped(p.Pid()) })
}

// Thaw lets a frozen process go on.
func (p *Process) Thaw() {
	p.t.Helper()
	p.Signal(syscall.SIGCONT)
}

// Restart runs an ended process again, with the same arguments and folder.
func (p *Process) Restart() {
	p.t.Helper()
	if !p.life.awaited {
		p.t.Fatalf("restart of %s: call Kill, Terminate or Wait first", p.name)
	}
	p.launch()
}

// RestartAs is Restart with another program, as after an upgrade.
func (p *Process) RestartAs(program string) {
	p.t.Helper()
	args := p.life.cmd.Args[1:]
	p.prepare = func() *exec.Cmd { return exec.Command(program, args...) }
	p.Restart()
}

func (p *Process) finish() {
	if p.hasEnded() && !p.life.awaited {
		p.t.Errorf("%s ended by itself: %v", p.name, p.life.cmd.ProcessState)
	}
	_ = p.life.cmd.Process.Kill() // fails only if it has ended
	<-p.life.ended
	log := p.wholeLog()
	if at := strings.Index(log, "WARNING: DATA RACE"); at >= 0 {
		p.t.Errorf("%s has a data race:\n%s", p.name, log[at:min(len(log), at+logTail)])
	} else if p.t.Failed() {
		p.t.Logf("log of %s (pid %d):\n%s", p.name, p.Pid(), log[max(0, len(log)-logTail):])
	}
}
