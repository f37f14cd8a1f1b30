package compat

import (
	"log/slog"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/setting"
)

// NewLogger returns the library's logger. With an error, it is one that ignores the environment.
func NewLogger(env setting.Env) (*slog.Logger, error) {
	log, err := observe.NewLogger(stderr{}, env)
	if err != nil {
		log, _ = observe.NewLogger(stderr{}, func(string) (string, bool) { return "", false })
	}
	return log, err
}

// stderr stands in for os.Stderr, which ends the program when its pipe breaks.
// That choice belongs to the host program.
type stderr struct{}

func (stderr) Write(line []byte) (int, error) { return unix.Write(unix.Stderr, line) }
