package bench

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
)

func TestTransfersCheckAllThatTheyWrite(t *testing.T) {
	cfg := smallConfig(t)
	check := func(target, memory string) {
		t.Helper()
		report, err := Transfers(t.Context(), cfg, target)
		must(t, err)
		var text strings.Builder
		must(t, report.WriteText(&text))
		row := report.Rows[0]
		if row.Path != "tcp" || row.Memory != memory || row.Put.Calls < 1 || row.Get.Calls != row.Put.Calls ||
			row.BytesChecked != int64(row.Put.Calls)*5*3000 || !strings.Contains(text.String(), "| write") {
			t.Errorf("%+v:\n%s", row, &text)
		}
	}
	check("", MemoryHost)
	gputest.Install(t)
	cfg.Memory = []string{MemoryGPU}
	must(t, ServeTarget(t.Context(), Target{Host: anyLocalPort, Memory: MemoryGPU, Size: mib}, slog.Default(), func(addr string) {
		check(addr, MemoryGPU)
		cfg.WorkingSet *= 2
		if _, err := Transfers(t.Context(), cfg, addr); err == nil || !strings.Contains(err.Error(), "--working_set") {
			t.Errorf("a target that is too small gave %v", err)
		}
	}))
}

// forgetful drops the last block of each write.
type forgetful struct{ mover }

func (f forgetful) Write(ctx context.Context, peer string, pieces []engine.Piece) error {
	return f.mover.Write(ctx, peer, pieces[:len(pieces)-1])
}

func TestTransfersSpareOtherEnginesAndNoticeWrongBytes(t *testing.T) {
	cfg := smallConfig(t)
	other, err := openTransfers(t.Context(), engine.Config{Host: anyLocalPort})
	must(t, err)
	defer other.Close()
	cache := make([]byte, mib)
	must(t, other.Register(make([]byte, len(targetMark))))
	must(t, other.Register(cache))
	if _, err := Transfers(t.Context(), cfg, other.Name()); err == nil || !strings.Contains(err.Error(), "not a benchmark's target") {
		t.Errorf("another engine gave %v", err)
	}

	mem, err := newMemory(MemoryHost, mib)
	must(t, err)
	defer mem.close()
	run := transferRun{forgetful{other}, mem, other.Name(), uint64(gpu.Address(cache))}
	if _, err := run.row(t.Context(), cfg.Shapes[0], 0); err == nil || !strings.Contains(err.Error(), "wrong bytes: block 4") {
		t.Errorf("a lost block gave %v", err)
	}
}
