package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
)

// TransferReport is the outcome of Transfers. In its rows a value is a block,
// a put is a write and a get is a read.
type TransferReport struct {
	Version string `json:"version"`
	CPU     string `json:"cpu"`
	Target  string `json:"target,omitempty"` // set for a running target
	Rows    []Row  `json:"rows"`
}

// mover is the part of *engine.Transfers that a row calls. Tests wrap it to do damage.
type mover interface {
	Write(ctx context.Context, peer string, pieces []engine.Piece) error
	Read(ctx context.Context, peer string, pieces []engine.Piece) error
}

// transferRun is one kind of memory, and the target that it is moved to.
type transferRun struct {
	mover
	mem    *memory
	peer   string
	remote uint64
}

// Transfers measures the transfer engine against a running ServeTarget or, if
// target is empty, against a new process with the same kind of memory. It
// ignores what cfg says of masters and paths, and stops at the first wrong byte.
func Transfers(ctx context.Context, cfg Config, target string) (*TransferReport, error) {
	if err := cfg.resolve(); err != nil {
		return nil, err
	}
	report := &TransferReport{Version: sys.Version, CPU: cpuModel(), Target: target}
	for _, kind := range cfg.Memory {
		if err := report.measure(ctx, cfg, kind); err != nil {
			return nil, err
		}
	}
	return report, nil
}

func openTransfers(ctx context.Context, cfg engine.Config) (*engine.Transfers, error) {
	settings := engine.TransferConfig{Engine: cfg}
	if err := settings.ReadEnv(os.LookupEnv); err != nil {
		return nil, err
	}
	return engine.OpenTransfers(ctx, settings)
}

func (r *TransferReport) measure(ctx context.Context, cfg Config, kind string) (err error) {
	run := transferRun{peer: r.Target}
	if run.mem, err = newMemory(kind, cfg.WorkingSet); err != nil {
		return err
	}
	defer run.mem.close()
	if run.peer == "" {
		target, err := startChild(ctx, childSpec{Target: &Target{anyLocalPort, kind, cfg.WorkingSet, cfg.Protocol, cfg.Devices}})
		if err != nil {
			return fmt.Errorf("start a target: %w", err)
		}
		defer func() { _ = target.stop() }() // A failure of its own has failed a transfer.
		run.peer = target.addr
	}
	t, err := openTransfers(ctx, engine.Config{Host: anyLocalPort, Protocol: cfg.Protocol, Devices: cfg.Devices, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	defer t.Close()
	if err := errors.Join(t.Register(run.mem.from), t.Register(run.mem.into)); err != nil {
		return err
	}
	if run.remote, err = findTarget(ctx, t, run.peer, cfg.WorkingSet); err != nil {
		return err
	}
	run.mover = t
	// Page faults and connections are not to count.
	if _, err := run.row(ctx, Shape{Size: cfg.WorkingSet, Batch: 1, Threads: 1}, 0); err != nil {
		return fmt.Errorf("warm up: %w", err)
	}
	for _, shape := range cfg.Shapes {
		cfg.Progress(len(r.Rows)+1, len(cfg.Memory)*len(cfg.Shapes), fmt.Sprintf("write and read %v", shape))
		fallbacks := t.Engine().Stats().RDMAFallbacks
		row, err := run.row(ctx, shape, cfg.Duration)
		if err != nil {
			return fmt.Errorf("%v: %w", shape, err)
		}
		path, why, err := t.Route(ctx, run.peer)
		if err != nil {
			return err
		}
		row.Asked, row.Path, row.Why = cmp.Or(cfg.Protocol, string(engine.PathTCP)), string(path), why
		if n := t.Engine().Stats().RDMAFallbacks - fallbacks; n > 0 {
			row.Path, row.Why = "rdma+tcp", fmt.Sprintf("%s fell back to TCP", counted(int(n), "transfer"))
		}
		r.Rows = append(r.Rows, row)
	}
	return nil
}

// row makes passes for that long, and at least one. A pass writes new bytes,
// reads them back into other memory, and with the clock stopped compares them.
func (r *transferRun) row(ctx context.Context, shape Shape, duration time.Duration) (Row, error) {
	row := Row{Memory: r.mem.kind, Shape: shape}
	calls := min(int(int64(len(r.mem.from))/shape.callBytes()), max(shape.Threads, maxTransferBlocks/shape.Batch))
	writes, reads := r.lay(r.mem.from, shape, calls), r.lay(r.mem.into, shape, calls)
	var writing, reading timing
	for writing.calls == 0 || writing.wall+reading.wall < duration {
		if err := r.mem.renew(int64(calls) * shape.callBytes()); err != nil {
			return row, err
		}
		made, err := writing.measure(shape.Threads, calls, duration/2, func(i int) error { return r.Write(ctx, r.peer, writes[i]) })
		if err == nil {
			_, err = reading.measure(shape.Threads, made, noLimit, func(i int) error { return r.Read(ctx, r.peer, reads[i]) })
		}
		if err != nil {
			return row, err
		}
		moved := int64(made) * shape.callBytes()
		if at, err := r.mem.firstDifference(moved); err != nil || at >= 0 {
			return row, cmp.Or(err, fmt.Errorf("wrong bytes: block %d was read back changed, from its byte %d; please report this",
				at/shape.Size, at%shape.Size))
		}
		row.BytesChecked += moved
	}
	row.Put, row.Get = writing.rate(shape), reading.rate(shape)
	return row, nil
}

// maxTransferBlocks bounds the lists of a pass when blocks are tiny.
const maxTransferBlocks = 1 << 18

// lay returns each call's pieces. They run backwards at the target, since
// neighbours on both sides would be moved as one block.
func (r *transferRun) lay(local []byte, shape Shape, calls int) [][]engine.Piece {
	all := make([][]engine.Piece, calls)
	for i := range all {
		all[i] = make([]engine.Piece, shape.Batch)
		for j := range all[i] {
			here, there := int64(i*shape.Batch+j), int64((i+1)*shape.Batch-1-j)
			all[i][j] = engine.Piece{Local: local[here*shape.Size:][:shape.Size], Remote: r.remote + uint64(there*shape.Size)}
		}
	}
	return all
}

// WriteJSON writes the report for programs.
func (r *TransferReport) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

// WriteText writes the report for people.
func (r *TransferReport) WriteText(w io.Writer) error {
	lines := []string{fmt.Sprintf("mooncake_bench %s on %s", r.Version, r.CPU),
		"Transfer engine; the target is " + cmp.Or(r.Target, "another process on this host"), ""}
	lines = append(append(lines, table(r.Rows, "blocks x block size", "write", "read")...), "")
	paths, checked := pathNotes(r.Rows)
	lines = append(append(lines, paths...), "An op is one block; p50 and p99 are the times of whole calls.",
		fmt.Sprintf("All %s were read back, and every byte was right.", setting.FormatSize(checked)))
	_, err := io.WriteString(w, strings.Join(lines, "\n")+"\n")
	return err
}
