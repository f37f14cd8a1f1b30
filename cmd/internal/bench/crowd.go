package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/segment"
)

const (
	// The crowd's pool has this many values whatever the number of its holders.
	crowdValues = 1 << 16
	crowdValue  = 64 << 10
	crowdBatch  = 128
	// One holder in restartShare restarts, while a batch is put in each loadInterval. Every member
	// has heard of the last restart within lastNews.
	restartShare = 20
	loadInterval = 20 * time.Millisecond
	lastNews     = time.Second
)

// CrowdConfig describes a run of Crowd.
type CrowdConfig struct {
	Clients, Holders int
	Duration         time.Duration
	Progress         func(step, steps int, what string)
}

// CrowdReport is the outcome of Crowd.
type CrowdReport struct {
	Version string     `json:"version"`
	Rows    []CrowdRow `json:"rows"`
	// IdleClient is the share of a core that a real client with a segment takes while it is idle.
	IdleClient float64 `json:"idle_client_cores"`
}

// CrowdRow is what a master takes with so many idle members, and how fast it then places.
type CrowdRow struct {
	Clients    int     `json:"clients"`
	Holders    int     `json:"holders"`
	Resident   int64   `json:"resident_bytes"`
	Cores      float64 `json:"idle_cores"`
	OneMicros  float64 `json:"put_one_us"`
	ManyMicros float64 `json:"put_batch_us"`
	// JoinSeconds is how long they take to join, all at once.
	JoinSeconds float64 `json:"join_s"`
	// Restart is left out if there are too few holders.
	Restart *CrowdRestart `json:"restart,omitempty"`
}

// CrowdRestart is the cost of a rolling restart under load. The master's processor time, and the
// bytes that it sends in answer to all members' heartbeats, are for one holder's restart.
type CrowdRestart struct {
	Holders          int     `json:"holders"`
	MasterMillis     float64 `json:"master_ms"`
	Bytes            int64   `json:"bytes"`
	LongestPutMillis float64 `json:"longest_put_ms"`
}

// Crowd measures what members cost a master. They speak its protocol on
// connections of their own, but have no memory and move no bytes.
func Crowd(ctx context.Context, cfg CrowdConfig) (*CrowdReport, error) {
	if cfg.Clients < 0 || cfg.Holders < 1 || cfg.Holders > crowdValues || cfg.Duration <= 0 {
		return nil, fmt.Errorf("give --clients of 0 or more, 1 to %d --holders, and a --duration above 0", crowdValues)
	}
	rows := []CrowdRow{{Holders: 1}, {Holders: cfg.Holders}, {Clients: cfg.Clients, Holders: cfg.Holders}}
	report := &CrowdReport{Version: sys.Version, Rows: rows}
	for i := range report.Rows {
		row := &report.Rows[i]
		cfg.Progress(i+1, len(report.Rows)+1, fmt.Sprintf("%d clients and %d holders", row.Clients, row.Holders))
		if err := withMaster(ctx, func(c *cluster) error { return c.measureCrowd(ctx, row, cfg.Duration) }); err != nil {
			return nil, err
		}
	}
	cfg.Progress(len(report.Rows)+1, len(report.Rows)+1, "an idle client")
	return report, withMaster(ctx, func(c *cluster) error {
		holder, err := startChild(ctx, childSpec{Masters: []string{c.members[0].spec.Address}, SegmentSize: segment.MinSize})
		if err != nil {
			return err
		}
		_, report.IdleClient, err = idle(holder, cfg.Duration)
		return errors.Join(err, holder.stop())
	})
}

func withMaster(ctx context.Context, use func(*cluster) error) error {
	c := &cluster{}
	_, err := c.startMasters(ctx, 1)
	if err == nil {
		err = use(c)
	}
	return errors.Join(err, c.close())
}

func idle(process *child, d time.Duration) (resident int64, cores float64, err error) {
	before, err := usageOf(process)
	time.Sleep(d)
	now, laterErr := usageOf(process)
	return now.resident, (now.processor - before.processor).Seconds() / d.Seconds(), cmp.Or(err, laterErr)
}

func (c *cluster) measureCrowd(ctx context.Context, row *CrowdRow, d time.Duration) (err error) {
	master := c.members[0]
	all := newCrowd(ctx, master.spec.Address)
	defer func() { err = cmp.Or(all.leave(), err) }()
	began, size := time.Now(), uint64(crowdValues/row.Holders*crowdValue)
	members, err := all.joinAtOnce(row.Holders, row.Clients, size)
	if err != nil {
		return err
	}
	row.JoinSeconds = time.Since(began).Seconds()
	time.Sleep(settleTime)
	if row.Resident, row.Cores, err = idle(master.process, d); err != nil {
		return err
	}
	writer := members[len(members)-1]
	for writer.puts < crowdValues && err == nil {
		err = writer.put(crowdBatch)
	}
	for batch, into := range map[int]*float64{1: &row.OneMicros, crowdBatch: &row.ManyMicros} {
		var t timing
		if err == nil {
			_, err = t.measure(1, 1<<20, d/4, func(int) error { return writer.put(batch) })
			*into = t.percentile(50)
		}
	}
	if restarts := row.Holders / restartShare; restarts > 0 && err == nil {
		row.Restart, err = all.measureRestarts(master.process, writer, members[:restarts], d)
	}
	return err
}

// measureRestarts watches the same load twice: alone, and then while some holders restart one after another.
func (c *crowd) measureRestarts(master *child, writer *extra, holders []*extra, d time.Duration) (*CrowdRestart, error) {
	var cores [2]float64
	var bytes [2]int64
	var longest time.Duration
	for phase, restarting := range [][]*extra{nil, holders} {
		var work errgroup.Group
		for i, m := range restarting {
			work.Go(func() error {
				time.Sleep(d * time.Duration(i) / time.Duration(len(restarting)))
				return m.restart()
			})
		}
		heard, end := c.heard.Load(), time.Now().Add(d+lastNews)
		work.Go(func() (err error) {
			longest = 0
			for ticks := time.Tick(loadInterval); time.Now().Before(end) && err == nil; <-ticks {
				began := time.Now()
				err = writer.put(crowdBatch)
				longest = max(longest, time.Since(began))
			}
			return err
		})
		var err error
		_, cores[phase], err = idle(master, d+lastNews)
		if err = cmp.Or(work.Wait(), err); err != nil {
			return nil, err
		}
		bytes[phase] = c.heard.Load() - heard
	}
	n := len(holders)
	return &CrowdRestart{Holders: n, Bytes: (bytes[1] - bytes[0]) / int64(n), LongestPutMillis: 1e3 * longest.Seconds(),
		MasterMillis: 1e3 * (cores[1] - cores[0]) * (d + lastNews).Seconds() / float64(n)}, nil
}

// WriteJSON writes the report for programs.
func (r *CrowdReport) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

// WriteText writes the report for people.
func (r *CrowdReport) WriteText(w io.Writer) error {
	const columns = "%7v %7v %8v %9v %10v %9v %11v"
	lines := []string{fmt.Sprintf("mooncake_bench %s: a master among idle members, and its reserve and commit in a full pool", r.Version), "",
		fmt.Sprintf(columns, "clients", "holders", "joined", "resident", "of a core", "one key", fmt.Sprint(crowdBatch, " keys"))}
	for _, row := range r.Rows {
		lines = append(lines, fmt.Sprintf(columns, row.Clients, row.Holders, fmt.Sprintf("%.2f s", row.JoinSeconds),
			fmt.Sprint(row.Resident/mib, " MiB"), fmt.Sprintf("%.1f%%", 100*row.Cores),
			fmt.Sprintf("%.0f µs", row.OneMicros), fmt.Sprintf("%.0f µs", row.ManyMicros)))
	}
	lines = append(lines, "")
	for _, row := range r.Rows {
		if x := row.Restart; x != nil {
			lines = append(lines, fmt.Sprintf("As %d of %d members restarted, each cost the master %.1f ms and %d bytes. The longest put took %.0f ms.",
				x.Holders, row.Clients+row.Holders, x.MasterMillis, x.Bytes, x.LongestPutMillis))
		}
	}
	lines = append(lines, fmt.Sprintf("An idle client takes %.2f%% of a core.", 100*r.IdleClient))
	_, err := io.WriteString(w, strings.Join(lines, "\n")+"\n")
	return err
}
