package logging

import (
	"log/slog"
	"strings"
	"testing"
	"time"
)

func level(text string) func(string) (string, bool) {
	return func(string) (string, bool) { return text, true }
}

func TestRepeatsAreDroppedAndCounted(t *testing.T) {
	var out strings.Builder
	log, _ := New(&out, level(""))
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
	log, _ := New(&out, level("WARNING"))
	if log.Info("routine"); out.Len() > 0 {
		t.Errorf("wrote %q", &out)
	}
	if _, err := New(&out, level("loud")); err == nil {
		t.Error("took an unknown level")
	}
}

func TestAProgramsOwnLoggerIsLimitedOnce(t *testing.T) {
	var out strings.Builder
	log := Limit(slog.New(slog.NewJSONHandler(&out, nil)))
	if Limit(log) != log {
		t.Error("a limited logger is limited again")
	}
	for i := range burst + 5 {
		Standard(log, "a library complains").Printf("of thing %d", i)
	}
	if strings.Count(out.String(), "\n") != burst || !strings.Contains(out.String(), `"says":"of thing 3"`) {
		t.Errorf("wrote\n%s", &out)
	}
}
