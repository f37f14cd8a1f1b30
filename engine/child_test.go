package engine_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// childVariable makes the test binary an engine that obeys lines on its
// standard input. Only a process of its own can be frozen or killed.
const childVariable = "ENGINE_TEST_CHILD"

const childStall = 2 * time.Second

func TestMain(m *testing.M) {
	force, isChild := os.LookupEnv(childVariable)
	if !isChild {
		os.Exit(m.Run())
	}
	config := configFor(engine.Path(force), childStall)
	config.Host = "127.0.0.1:0"
	if err := config.RDMA.ReadEnv(os.LookupEnv); err != nil {
		panic(err)
	}
	e, err := engine.New(config)
	if err != nil {
		panic(err)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(obey(e, lines.Text()))
	}
}

func obey(e *engine.Engine, line string) any {
	var verb, addr string
	var number uint64
	_, _ = fmt.Sscan(line, &verb, &number, &addr)
	ranges := one(transport.RegionID(number), 0, filled('c', miB))
	switch verb {
	case "hold":
		s, err := segment.New(int64(number), segment.Options{})
		if err != nil {
			return err
		}
		if err := e.Expose(s); err != nil {
			return err
		}
		return fmt.Sprint(e.Addr(), " ", s.ID())
	case "write": // as alice, once
		return e.Peer(addr, alice).Write(context.Background(), ranges)
	case "scribble": // as alice, until that fails
		for peer := e.Peer(addr, alice); ; {
			if err := peer.Write(context.Background(), ranges); err != nil {
				return err
			}
		}
	case "register":
		return e.Register(make([]byte, number))
	case "limit": // locked memory, from which root is exempt
		return errors.Join(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: number, Max: number}), unix.Setresuid(-1, 1000, -1))
	case "fork":
		return bequeathSockets()
	}
	return "unknown verb"
}

// bequeathSockets starts a process that holds copies of this one's sockets, as
// a forked child does. It ends when the test closes our standard input.
func bequeathSockets() error {
	files := []uintptr{0}
	for fd := 3; fd < 256; fd++ {
		if _, err := unix.Getpeername(fd); err == nil {
			files = append(files, ^uintptr(0), ^uintptr(0), uintptr(fd))
		}
	}
	_, err := syscall.ForkExec("/bin/sh", []string{"sh", "-c", "read line"}, &syscall.ProcAttr{Files: files})
	return err
}

type child struct {
	t       testing.TB
	process *os.Process
	in      io.Writer
	out     *bufio.Scanner
}

// startChild starts an engine in a process, whose own transfers take path.
func startChild(t testing.TB, path engine.Path) *child {
	t.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childVariable+"="+string(configFor(path, 0).Force))
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &child{t, cmd.Process, in, bufio.NewScanner(out)}
}

func (c *child) tell(words ...any) {
	c.t.Helper()
	_, err := fmt.Fprintln(c.in, words...)
	must(c.t, err)
}

func (c *child) answer() string {
	c.t.Helper()
	if !c.out.Scan() {
		c.t.Fatal("the child ended without an answer")
	}
	return c.out.Text()
}

func (c *child) do(words ...any) {
	c.t.Helper()
	c.tell(words...)
	if answer := c.answer(); answer != "<nil>" {
		c.t.Fatalf("%v: %s", words, answer)
	}
}

func (c *child) hold(size int) (addr string, id transport.RegionID) {
	c.t.Helper()
	c.tell("hold", size)
	answer := c.answer()
	if _, err := fmt.Sscan(answer, &addr, &id); err != nil {
		c.t.Fatal(answer)
	}
	return addr, id
}

// freeze returns once every thread has stopped.
func (c *child) freeze() {
	c.t.Helper()
	must(c.t, c.process.Signal(syscall.SIGSTOP))
	eventually(c.t, "the child has stopped", func() bool {
		dir := fmt.Sprintf("/proc/%d/task/", c.process.Pid)
		threads, err := os.ReadDir(dir)
		must(c.t, err)
		for _, thread := range threads {
			if stat, _ := os.ReadFile(dir + thread.Name() + "/stat"); !strings.Contains(string(stat), ") T ") {
				return false
			}
		}
		return true
	})
}

func (c *child) thaw() { must(c.t, c.process.Signal(syscall.SIGCONT)) }

func (c *child) kill() { must(c.t, c.process.Kill()) }
