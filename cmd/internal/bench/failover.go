package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/security"
)

const (
	failoverMembers = 3
	// settleTime outlasts the read window, for which a new leader reuses no space.
	settleTime = time.Second
)

var leaderFaults = []struct {
	name   string
	signal syscall.Signal
}{{"kill -9", syscall.SIGKILL}, {"freeze", syscall.SIGSTOP}, {"SIGTERM", syscall.SIGTERM}}

// FailoverConfig describes a run of Failover.
type FailoverConfig struct {
	// Rounds is how often each fault is made.
	Rounds int
	// Clients is how many idle members, as in Crowd, lose the leader too. The run fails if one is expired.
	Clients int
	// Progress and Logger are as in Config, but must be set.
	Progress func(step, steps int, what string)
	Logger   *slog.Logger
}

// FailoverReport is the outcome of Failover.
type FailoverReport struct {
	Version string  `json:"version"`
	Clients int     `json:"idle_clients"`
	Faults  []Fault `json:"faults"`
}

// Fault is what callers saw of one way to lose the leader.
type Fault struct {
	Name string `json:"name"`
	// Pauses has the longest call of each round, in order.
	Pauses []float64 `json:"pauses_s"`
	Median float64   `json:"median_s"`
	Worst  float64   `json:"worst_s"`
	Calls  int       `json:"calls"`
	Failed int       `json:"failed_calls"`
	// Failure is the error of one failed call.
	Failure string `json:"failure,omitempty"`
}

// Failover takes the leader from a group under load, again and again, and
// measures the pauses. A failed call is counted; a wrong byte ends the run.
func Failover(ctx context.Context, cfg FailoverConfig) (_ *FailoverReport, err error) {
	if cfg.Rounds < 1 || cfg.Clients < 0 {
		return nil, errors.New("--rounds must be 1 or more, and --clients 0 or more")
	}
	steps, c := 1+cfg.Rounds*len(leaderFaults), &cluster{}
	defer func() { err = errors.Join(err, c.close()) }()
	cfg.Progress(1, steps, "starting a group and filling its pool")
	load, err := c.openUnderLoad(ctx, cfg.Logger)
	if err != nil {
		return nil, err
	}
	others := newCrowd(ctx, c.members[0].spec.Peers...)
	defer func() { err = cmp.Or(others.leave(), err) }()
	if _, err := others.joinAtOnce(0, cfg.Clients, 0); err != nil {
		return nil, err
	}
	report := &FailoverReport{Version: sys.Version, Clients: cfg.Clients, Faults: make([]Fault, len(leaderFaults))}
	for step := range steps - 1 {
		fault, row := leaderFaults[step%len(leaderFaults)], &report.Faults[step%len(leaderFaults)]
		cfg.Progress(step+2, steps, fault.name+" of the leader")
		if err := c.loseLeader(ctx, fault.signal, load); err != nil {
			return nil, fmt.Errorf("%s: %w", fault.name, err)
		}
		seen := load.takeTally()
		if seen.wrong != nil {
			return nil, seen.wrong
		}
		row.Name = fault.name
		row.add(seen)
	}
	return report, nil
}

func (c *cluster) openUnderLoad(ctx context.Context, logger *slog.Logger) (*load, error) {
	masters, err := c.startMasters(ctx, failoverMembers)
	if err != nil {
		return nil, fmt.Errorf("start the masters: %w", err)
	}
	holder, err := startChild(ctx, childSpec{Masters: masters, SegmentSize: loadPool})
	if err != nil {
		return nil, fmt.Errorf("start a holder: %w", err)
	}
	c.undo = append(c.undo, holder.stop)
	caller, err := c.connect(ctx, client.Config{Masters: masters, Logger: logger})
	if err != nil {
		return nil, err
	}
	load, err := startLoad(ctx, caller)
	if err == nil {
		c.undo = append(c.undo, load.stop)
	}
	return load, err
}

// loseLeader is one round. It ends when the group is whole again, so that a
// pause caused by the member's return counts too.
func (c *cluster) loseLeader(ctx context.Context, signal syscall.Signal, load *load) error {
	old, err := c.leader(ctx)
	if err != nil {
		return err
	}
	process := old.process.cmd
	if err := process.Process.Signal(signal); err != nil {
		return err
	}
	if signal != syscall.SIGSTOP {
		old.process = nil
		if err := process.Wait(); err != nil && signal != syscall.SIGKILL {
			return fmt.Errorf("the leader did not stop cleanly: %w; see its output above", err)
		}
	}
	// A signal takes a moment to act, in which calls still succeed.
	time.Sleep(settleTime)
	if err := load.awaitCalls(ctx); err != nil {
		return err
	}
	if old.process != nil {
		err = process.Process.Signal(syscall.SIGCONT)
	} else {
		err = old.start(ctx)
	}
	if err == nil {
		err = c.awaitReady(ctx)
	}
	if err != nil {
		return err
	}
	time.Sleep(settleTime)
	return load.awaitCalls(ctx)
}

func (c *cluster) leader(ctx context.Context) (*member, error) {
	peers := c.members[0].spec.Peers
	if peers == nil {
		return c.members[0], nil
	}
	link, err := newLink(peers...)
	if err != nil {
		return nil, err
	}
	defer link.Close()
	address, _, err := link.Leader(ctx)
	if err != nil {
		return nil, err
	}
	return c.members[slices.Index(peers, address)], nil
}

func newLink(masters ...string) (*masterlink.Caller, error) {
	var sec security.Config
	if err := sec.ReadEnv(os.LookupEnv); err != nil {
		return nil, err
	}
	return masterlink.New(masters, childPatience, socket.Dialer{Security: sec}), nil
}

func (f *Fault) add(seen callTally) {
	f.Pauses, f.Calls, f.Failed = append(f.Pauses, seen.longest.Seconds()), f.Calls+seen.calls, f.Failed+seen.failed
	if seen.failure != nil {
		f.Failure = seen.failure.Error()
	}
	sorted := slices.Sorted(slices.Values(f.Pauses))
	f.Median, f.Worst = (sorted[(len(sorted)-1)/2]+sorted[len(sorted)/2])/2, sorted[len(sorted)-1]
}

// WriteJSON writes the report for programs.
func (r *FailoverReport) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

// WriteText writes the report for people.
func (r *FailoverReport) WriteText(w io.Writer) error {
	const columns = "%-8s %6v %8v %8v %8v %7v"
	lines := []string{
		fmt.Sprintf("mooncake_bench %s: the longest call when %d masters with a full pool lose their leader", r.Version, failoverMembers),
		"", fmt.Sprintf(columns, "fault", "rounds", "median", "worst", "calls", "failed"),
	}
	if r.Clients > 0 {
		lines[0] += fmt.Sprintf(", among %d idle clients", r.Clients)
	}
	var failures []string
	for _, f := range r.Faults {
		lines = append(lines, fmt.Sprintf(columns, f.Name, len(f.Pauses), fmt.Sprintf("%.2f s", f.Median),
			fmt.Sprintf("%.2f s", f.Worst), f.Calls, f.Failed))
		if f.Failed > 0 {
			failures = append(failures, fmt.Sprintf("A call failed on %s: %s", f.Name, f.Failure))
		}
	}
	_, err := io.WriteString(w, strings.Join(slices.Concat(lines, failures), "\n")+"\n")
	return err
}
