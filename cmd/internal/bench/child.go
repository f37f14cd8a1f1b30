package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/master"
)

const (
	// childVariable carries a childSpec, and marks a process as a child.
	childVariable = "MOONCAKE_BENCH_CHILD"
	// childPatience bounds a child's start, and again its exit.
	childPatience = time.Minute
	anyLocalPort  = "127.0.0.1:0"
	// patiencePerKey is several times what a master takes to load a key.
	patiencePerKey = 5 * time.Microsecond
)

// patienceFor is childPatience for a master that has so many keys.
func patienceFor(keys int) time.Duration { return childPatience + time.Duration(keys)*patiencePerKey }

// childSpec describes a target if it has one, a holder if it names masters, else a master.
type childSpec struct {
	Target *Target

	DataDir, Address, HTTPAddress string
	Peers                         []string
	Lease                         time.Duration
	Keys                          int // that are in DataDir already

	Masters     []string
	SegmentSize int64
	DiskPath    string
	Protocol    string
	Devices     []string
}

// childReply is all that a child writes to its standard output.
type childReply struct {
	Addr, Error string
}

// A child serves until its standard input ends. The kernel closes that pipe
// however the parent dies, and unlike a kill it lets the child tidy up.
type child struct {
	addr  string
	cmd   *exec.Cmd
	stdin io.Closer
}

func startChild(ctx context.Context, spec childSpec) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), childVariable+"="+string(encoded))
	cmd.Stderr = os.Stderr
	// Ctrl-C must reach only the parent, which stops its children in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{cmd: cmd, stdin: stdin}
	if c.addr, err = c.awaitReply(ctx, stdout, patienceFor(spec.Keys)); err != nil {
		_ = c.stop() // its exit status adds nothing to err
		return nil, err
	}
	return c, nil
}

func (c *child) awaitReply(ctx context.Context, stdout io.Reader, patience time.Duration) (addr string, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = c.cmd.Process.Kill() })()
	var reply childReply
	err = json.NewDecoder(stdout).Decode(&reply)
	switch {
	case ctx.Err() != nil:
		return "", fmt.Errorf("wait for its process: %w", ctx.Err())
	case err != nil:
		return "", fmt.Errorf("its process ended without a reply (%w); see its output above", err)
	case reply.Error != "":
		return "", errors.New(reply.Error)
	}
	return reply.Addr, nil
}

func (c *child) stop() error {
	_ = c.stdin.Close()
	defer time.AfterFunc(childPatience, func() { _ = c.cmd.Process.Kill() }).Stop()
	if err := c.cmd.Wait(); err != nil {
		return fmt.Errorf("the process serving %s failed: %w; see its output above", c.addr, err)
	}
	return nil
}

// ServeIfChild returns at once, unless the benchmark started this process. Then it
// serves as a master, a holder or a target, and exits.
func ServeIfChild() {
	encoded, isChild := os.LookupEnv(childVariable)
	if !isChild {
		return
	}
	// A write to a dead parent must not end the process before it has tidied up.
	signal.Ignore(syscall.SIGPIPE)
	// The kernel wakes a frozen child with SIGHUP when its parent dies.
	wanted, dismiss := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGHUP)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		dismiss()
	}()
	ctx, _ := signal.NotifyContext(wanted, syscall.SIGTERM)
	var spec childSpec
	if err := json.Unmarshal([]byte(encoded), &spec); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v; unset it, it is for the benchmark's own use\n", childVariable, err)
		os.Exit(1)
	}
	reply := json.NewEncoder(os.Stdout)
	err := serve(ctx, spec, func(addr string) {
		_ = reply.Encode(childReply{Addr: addr})
		<-ctx.Done()
	})
	// After SIGTERM a master is started again, and needs its folder.
	if wanted.Err() != nil {
		_ = os.RemoveAll(spec.DataDir)
	}
	if err != nil {
		_ = reply.Encode(childReply{Error: err.Error()})
		os.Exit(1)
	}
	os.Exit(0)
}

// serve starts the server, calls hold with its address, and stops it.
func serve(ctx context.Context, spec childSpec, hold func(addr string)) error {
	logger, err := NewLogger()
	if err != nil {
		return err
	}
	if spec.Target != nil {
		return ServeTarget(ctx, *spec.Target, logger, hold)
	}
	if len(spec.Masters) == 0 {
		return serveMaster(spec, logger, hold)
	}
	holder, err := openClient(ctx, client.Config{Masters: spec.Masters, SegmentSize: spec.SegmentSize, DiskPath: spec.DiskPath, Logger: logger,
		Engine: engine.Config{Protocol: spec.Protocol, Devices: spec.Devices}})
	if err != nil {
		return err
	}
	hold(holder.Name())
	return holder.Close()
}

func serveMaster(spec childSpec, logger *slog.Logger, hold func(addr string)) error {
	cfg := master.DefaultConfig()
	cfg.Address, cfg.HTTPAddress, cfg.Peers = spec.Address, spec.HTTPAddress, spec.Peers
	cfg.DataDir, cfg.Logger, cfg.LeaseTTL = spec.DataDir, logger, cmp.Or(spec.Lease, cfg.LeaseTTL)
	cfg.OffloadWait = childPatience // A slow disk must slow the puts, and not lose what is to be read back.
	if err := cfg.Security.ReadEnv(os.LookupEnv); err != nil {
		return err
	}
	m, err := master.Start(cfg)
	if err != nil {
		return err
	}
	hold(m.Addr())
	return m.Close()
}

// NewLogger returns the usual logger, except that by default it reports only
// warnings and errors, which leaves the screen to the results.
func NewLogger() (*slog.Logger, error) {
	return observe.NewLogger(os.Stderr, func(name string) (string, bool) {
		value, ok := os.LookupEnv(name)
		if name == "MC_LOG_LEVEL" && value == "" {
			return "warning", true
		}
		return value, ok
	})
}
