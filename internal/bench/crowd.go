package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/version"
	"github.com/mooncake/mooncake/segment"
)

const (
	// The crowd's pool has this many values whatever the number of its holders.
	crowdValues = 1 << 16
	crowdValue  = 64 << 10
	crowdBatch  = 128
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
}

// Crowd measures what members cost a master. They speak its protocol on
// connections of their own, but have no memory and move no bytes.
func Crowd(ctx context.Context, cfg CrowdConfig) (*CrowdReport, error) {
	if cfg.Clients < 0 || cfg.Holders < 1 || cfg.Holders > crowdValues || cfg.Duration <= 0 {
		return nil, fmt.Errorf("give --clients of 0 or more, 1 to %d --holders, and a --duration above 0", crowdValues)
	}
	report := &CrowdReport{Version: version.Number, Rows: []CrowdRow{{Holders: 1}, {Holders: cfg.Holders}, {Clients: cfg.Clients, Holders: cfg.Holders}}}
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
	var beating sync.WaitGroup
	defer beating.Wait()
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	var m *extra
	for i := range row.Holders + row.Clients {
		var size uint64
		if i < row.Holders {
			size = uint64(crowdValues / row.Holders * crowdValue)
		}
		if m, err = joinCrowd(ctx, c.members[0].spec.Address, i, size); err != nil {
			return fmt.Errorf("member %d: %w", i, err)
		}
		joined := m
		beating.Go(func() { leave(joined.beat(ctx)) })
	}
	time.Sleep(settleTime)
	if row.Resident, row.Cores, err = idle(c.members[0].process, d); err != nil {
		return err
	}
	for m.puts < crowdValues && err == nil {
		err = m.put(ctx, crowdBatch)
	}
	for batch, into := range map[int]*float64{1: &row.OneMicros, crowdBatch: &row.ManyMicros} {
		var t timing
		if err == nil {
			_, err = t.measure(1, 1<<20, d/4, func(int) error { return m.put(ctx, batch) })
			*into = t.percentile(50)
		}
	}
	return cmp.Or(context.Cause(ctx), err)
}

// extra is a member of the crowd.
type extra struct {
	*masterlink.Link
	session *pb.Session
	keys    keyBuffer
	puts    uint64
}

// joinCrowd opens the two connections that a real client keeps.
func joinCrowd(ctx context.Context, master string, number int, size uint64) (*extra, error) {
	link, err := newLink(master)
	if err != nil {
		return nil, err
	}
	m, name := &extra{Link: link}, fmt.Sprint("member-", number)
	context.AfterFunc(ctx, m.Close)
	err = m.Control(ctx, func(ctx context.Context, master pb.ControlClient) (err error) {
		if m.session, err = master.OpenSession(ctx, &pb.OpenSessionRequest{Nonce: rand.Uint64(), Name: name}); err == nil && size > 0 {
			_, err = master.Mount(ctx, &pb.MountRequest{Session: m.session,
				Segment: &pb.Segment{Region: m.session.Id, Size: size, Address: name, Host: name}})
		}
		return err
	})
	if err == nil {
		_, err = m.Lookup(ctx, m.session, &pb.Lookup{})
	}
	return m, err
}

func (m *extra) beat(ctx context.Context) error {
	for request := (&pb.HeartbeatRequest{Session: m.session}); ; {
		reply, err := m.Heartbeat(ctx, request)
		if err != nil {
			return err
		}
		request.Topology = cmp.Or(reply.Topology.GetVersion(), request.Topology)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Duration(reply.IntervalNs)):
		}
	}
}

// put reserves and commits n new keys.
func (m *extra) put(ctx context.Context, n int) error {
	if m.keys == nil {
		m.keys = newKeyBuffer(crowdBatch)
	}
	commit := &pb.Commit{Keys: pb.NewKeys(n, func(i int) string { return m.keys.spell(i, m.puts+uint64(i)) })}
	reserve := &pb.Reserve{Keys: commit.Keys}
	for range n {
		reserve.Sizes, commit.Counts, m.puts = append(reserve.Sizes, crowdValue), append(commit.Counts, 1), m.puts+1
	}
	outcome, err := m.Change(ctx, m.session, &pb.Change{Reserve: reserve})
	if err != nil {
		return err
	}
	var decoder object.Decoder
	for r := codec.NewReader(outcome.Grants); r.More(); {
		for _, replica := range decoder.Replicas(&r) {
			commit.Reservations = append(commit.Reservations, replica.ID)
		}
	}
	_, err = m.Change(ctx, m.session, &pb.Change{Commit: commit}) // The master refuses it if a key got no space.
	return err
}

// WriteJSON writes the report for programs.
func (r *CrowdReport) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

// WriteText writes the report for people.
func (r *CrowdReport) WriteText(w io.Writer) error {
	const columns = "%7v %7v %9v %10v %9v %11v"
	lines := []string{fmt.Sprintf("mooncake_bench %s: a master among idle members, and its reserve and commit in a full pool", r.Version), "",
		fmt.Sprintf(columns, "clients", "holders", "resident", "of a core", "one key", fmt.Sprint(crowdBatch, " keys"))}
	for _, row := range r.Rows {
		lines = append(lines, fmt.Sprintf(columns, row.Clients, row.Holders, fmt.Sprint(row.Resident/mib, " MiB"), fmt.Sprintf("%.1f%%", 100*row.Cores),
			fmt.Sprintf("%.0f µs", row.OneMicros), fmt.Sprintf("%.0f µs", row.ManyMicros)))
	}
	lines = append(lines, "", fmt.Sprintf("An idle client takes %.2f%% of a core.", 100*r.IdleClient))
	_, err := io.WriteString(w, strings.Join(lines, "\n")+"\n")
	return err
}
