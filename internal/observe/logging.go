// Package observe has the logs, counts and metrics by which people see what a process does.
package observe

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/setting"
)

// A message may repeat burst times in a period; the rest are only counted.
const (
	burst  = 20
	period = 10 * time.Second
	// maxMessages bounds the counters, should a caller put data in a message.
	maxMessages = 1024
)

// NewLogger returns a logger of one line per record, at the level that MC_LOG_LEVEL
// names. It limits each message's rate, so messages must be constants, with
// whatever varies in attributes.
func NewLogger(w io.Writer, env setting.Env) (*slog.Logger, error) {
	level, err := LogLevel(env)
	if err != nil {
		return nil, err
	}
	return JoinLogs(LogHandler(w, level)), nil
}

// LogLevel returns the level that MC_LOG_LEVEL names.
func LogLevel(env setting.Env) (level slog.Level, err error) {
	err = setting.FromEnv(env, "MC_LOG_LEVEL", ParseLogLevel, &level)
	return level, err
}

// LogHandler writes the records of that level and above to w, for JoinLogs. If w blocks, it drops and counts them.
func LogHandler(w io.Writer, level slog.Level) slog.Handler {
	return slog.NewTextHandler(&outlet{to: w}, &slog.HandlerOptions{Level: level})
}

// JoinLogs is NewLogger for a logger with outputs and levels of the caller's choice.
func JoinLogs(handlers ...slog.Handler) *slog.Logger {
	return LimitLog(slog.New(slog.NewMultiHandler(handlers...)))
}

// LimitLog returns a program's own logger, or the default one for nil, with the rate limit of NewLogger.
func LimitLog(logger *slog.Logger) *slog.Logger {
	logger = cmp.Or(logger, slog.Default())
	if _, done := logger.Handler().(limited); done {
		return logger
	}
	return slog.New(limited{logger.Handler(), &counters{byMessage: map[string]*counter{}}})
}

// StandardLog returns a logger for a library that writes plain lines. Each becomes a warning with that message.
func StandardLog(logger *slog.Logger, message string) *log.Logger {
	return log.New(lines{logger, message}, "", 0)
}

type lines struct {
	logger  *slog.Logger
	message string
}

func (l lines) Write(line []byte) (int, error) {
	l.logger.Warn(l.message, "says", strings.TrimSpace(string(line)))
	return len(line), nil
}

// ParseLogLevel reads a level's name.
func ParseLogLevel(text string) (slog.Level, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "trace", "debug":
		return slog.LevelDebug, nil
	case "info":
		return slog.LevelInfo, nil
	case "warn", "warning":
		return slog.LevelWarn, nil
	case "error", "critical", "fatal":
		return slog.LevelError, nil
	}
	return 0, fmt.Errorf("%q is not a log level; use debug, info, warning or error", text)
}

type counter struct {
	since time.Time
	seen  int
}

type counters struct {
	mu        sync.Mutex
	byMessage map[string]*counter
}

// admit reports whether to write the message, and how many like it were dropped before.
func (c *counters) admit(message string, now time.Time) (ok bool, dropped int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.byMessage[message]
	if n == nil {
		if len(c.byMessage) >= maxMessages {
			clear(c.byMessage)
		}
		n = &counter{since: now}
		c.byMessage[message] = n
	}
	if now.Sub(n.since) >= period {
		dropped = max(0, n.seen-burst)
		*n = counter{since: now}
	}
	n.seen++
	return n.seen <= burst, dropped
}

type limited struct {
	slog.Handler
	counters *counters
}

func (l limited) Handle(ctx context.Context, record slog.Record) error {
	ok, dropped := l.counters.admit(record.Message, record.Time)
	if !ok {
		return nil
	}
	if dropped > 0 {
		record.AddAttrs(slog.Int("similar_lines_dropped", dropped))
	}
	return l.Handler.Handle(ctx, record)
}

func (l limited) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limited{l.Handler.WithAttrs(attrs), l.counters}
}

func (l limited) WithGroup(name string) slog.Handler {
	return limited{l.Handler.WithGroup(name), l.counters}
}
