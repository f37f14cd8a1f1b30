package observe

import (
	"fmt"
	"log/slog"
)

// PebbleLogger implements pebble.Logger, and passes what Pebble says to slog.
type PebbleLogger struct {
	Log *slog.Logger
	// Name is the message of each line.
	Name string
	// Fail is told when Pebble cannot go on.
	Fail func(error)
}

// Infof logs at the debug level.
func (l PebbleLogger) Infof(format string, args ...any) {
	l.Log.Debug(l.Name, "says", fmt.Sprintf(format, args...))
}

// Errorf logs an error.
func (l PebbleLogger) Errorf(format string, args ...any) {
	l.Log.Error(l.Name, "says", fmt.Sprintf(format, args...))
}

// Fatalf reports to Fail and then blocks for good, since Pebble expects it not to return and a library must not exit.
func (l PebbleLogger) Fatalf(format string, args ...any) {
	l.Fail(fmt.Errorf(format, args...))
	select {}
}
