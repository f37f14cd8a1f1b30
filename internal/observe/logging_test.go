package observe

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
)

func level(text string) func(string) (string, bool) {
	return func(string) (string, bool) { return text, true }
}

func TestRepeatsAreDroppedAndCounted(t *testing.T) {
	var out strings.Builder
	log, _ := NewLogger(&out, level(""))
	for range burst + 5 {
		log.With("key", "two\nlines").Warn("again")
	}
	log.Warn("another")
	if lines := strings.Count(out.String(), "\n"); lines != burst+1 {
		t.Fatalf("%d lines were written:\n%s", lines, &out)
	}
	_ = log.Handler().Handle(t.Context(), slog.NewRecord(time.Now().Add(period), slog.LevelWarn, "again", 0))
	if !strings.Contains(out.String(), "similar_lines_dropped=5") {
		t.Fatalf("the dropped lines are not counted:\n%s", &out)
	}
}

func TestLevel(t *testing.T) {
	var out strings.Builder
	log, _ := NewLogger(&out, level("WARNING"))
	if log.Info("routine"); out.Len() > 0 {
		t.Errorf("wrote %q", &out)
	}
	if _, err := NewLogger(&out, level("loud")); err == nil {
		t.Error("took an unknown level")
	}
}

func TestAProgramsOwnLoggerIsLimitedOnce(t *testing.T) {
	var out strings.Builder
	log := LimitLog(slog.New(slog.NewJSONHandler(&out, nil)))
	if LimitLog(log) != log {
		t.Error("a limited logger is limited again")
	}
	for i := range burst + 5 {
		StandardLog(log, "a library complains").Printf("of thing %d", i)
	}
	if strings.Count(out.String(), "\n") != burst || !strings.Contains(out.String(), `"says":"of thing 3"`) {
		t.Errorf("wrote\n%s", &out)
	}
}

func TestABlockedOutputStopsNobodyAndItsLossIsCounted(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		const lines = 1000
		from, to := io.Pipe()
		log, began, before := slog.New(LogHandler(to, slog.LevelInfo)), time.Now(), droppedLines.Load()
		for range lines {
			log.Info("a line", "text", strings.Repeat("x", 1000))
		}
		if waited := time.Since(began); waited != outletPatience {
			t.Errorf("logging waited %v", waited)
		}
		go func() {
			time.Sleep(time.Second)
			log.Info("afterwards")
			_ = to.Close()
		}()
		out, _ := io.ReadAll(from)
		kept, dropped := strings.Count(string(out), "a line"), int(droppedLines.Load()-before)
		if dropped == 0 || kept+dropped != lines || !strings.Contains(string(out), fmt.Sprintf("lines=%d\n", dropped)) ||
			!strings.HasSuffix(string(out), "afterwards\n") {
			t.Errorf("%d lines were kept and %d counted as dropped; the log ends %q", kept, dropped, out[len(out)-200:])
		}
	})
}
