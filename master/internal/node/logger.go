package node

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/hashicorp/go-hclog"
)

// raftLogger passes Raft's lines to log. Raft warns of routine events, such as
// the start of an election, so only its errors show by default.
func raftLogger(log *slog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	logger.RegisterSink(sink{log})
	return logger
}

// routine lists the errors that come with any restart of a member, or that the transport has reported.
var routine = []string{"failed to decode incoming command", "failed to heartbeat to", "failed to appendEntries to", "failed to get log"}

type sink struct{ log *slog.Logger }

func (s sink) Accept(_ string, level hclog.Level, message string, args ...any) {
	ours := slog.LevelDebug
	if level >= hclog.Error && !slices.Contains(routine, message) {
		ours = slog.LevelWarn
	}
	if !s.log.Enabled(context.Background(), ours) {
		return
	}
	words := make([]any, len(args))
	for i, arg := range args {
		words[i] = fmt.Sprint(arg)
	}
	s.log.Log(context.Background(), ours, "raft: "+message, words...)
}
