// This file gives a command the logging flags of Mooncake's C++ commands,
// which come from glog.

package cliflag

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/mooncake/mooncake/internal/observe"
)

// oldFiles is how many full log files a process keeps.
const oldFiles = 4

// GlogMain runs app in dialect d, with the logging flags added. Its action is run,
// which gets the logger that they describe.
func GlogMain(d Dialect, app *cli.App, run func(*cli.Context, *slog.Logger) error) {
	o := options{stderrLevel: 2, maxMiB: 256}
	app.Flags = append(app.Flags,
		Text("log_dir", "log to a file in this folder, and only errors to standard error", &o.dir),
		Int("max_log_size", "MiB after which a log file is begun anew", &o.maxMiB),
		Switch("logtostderr", "log only to standard error, even with --log_dir", &o.onlyStderr),
		Switch("alsologtostderr", "with --log_dir, log everything to standard error too", &o.alsoStderr),
		Int("stderrthreshold", "with --log_dir, the least level that goes to standard error too", &o.stderrLevel),
		Int("minloglevel", "the least level to log: 0 info, 1 warning, 2 error", &o.minLevel),
		Int("v", "above 0, log debugging detail", &o.verbosity))
	action := func(c *cli.Context, settings Settings) error {
		log, err := o.logger(c)
		if err != nil {
			return err
		}
		settings.Warn(log)
		return run(c, log)
	}
	d.Gflags = true
	d.Ignored = slices.Concat(d.Ignored, strings.Fields(`alsologtoemail log_backtrace_at log_link logbuflevel logbufsecs
		logemaillevel logfile_mode logmailer mmap_arena_pool_size vmodule
		helpmatch helpon tab_completion_columns tab_completion_word`))
	d.IgnoredSwitches = slices.Concat(d.IgnoredSwitches, strings.Fields(`colorlogtostderr drop_log_memory log_prefix
		stop_logging_if_full_disk symbolize_stacktrace use_mmap_arena_allocator`))
	d.Main(app, action)
}

type options struct {
	dir                              string
	maxMiB                           int
	onlyStderr, alsoStderr           bool
	stderrLevel, minLevel, verbosity int
}

func (o *options) logger(c *cli.Context) (*slog.Logger, error) {
	level, err := observe.LogLevel(os.LookupEnv)
	switch {
	case err != nil:
		return nil, err
	case o.verbosity > 0 && o.minLevel == 0:
		level = slog.LevelDebug
	case c.IsSet("minloglevel"):
		level = levelOf(o.minLevel)
	}
	if o.dir == "" || o.onlyStderr {
		return observe.JoinLogs(observe.LogHandler(os.Stderr, level)), nil
	}
	// The pid keeps processes that share the folder from rotating each other's files.
	name := fmt.Sprintf("%s.%d.log", c.App.Name, os.Getpid())
	file := &lumberjack.Logger{Filename: filepath.Join(o.dir, name), MaxSize: max(o.maxMiB, 1), MaxBackups: oldFiles}
	if _, err := file.Write(nil); err != nil {
		return nil, fmt.Errorf("--log_dir: %w; give a folder that this user may write to", err)
	}
	// Scripts follow glog's symbolic link to the latest file. The log works without it.
	link := filepath.Join(o.dir, c.App.Name+".INFO")
	if _, err := os.Readlink(link); err == nil {
		_ = os.Remove(link)
	}
	_ = os.Symlink(name, link)
	stderrLevel := max(level, levelOf(o.stderrLevel))
	if o.alsoStderr {
		stderrLevel = level
	}
	return observe.JoinLogs(observe.LogHandler(file, level), observe.LogHandler(os.Stderr, stderrLevel)), nil
}

// levelOf converts glog's number of a level.
func levelOf(number int) slog.Level {
	levels := []slog.Level{slog.LevelInfo, slog.LevelWarn, slog.LevelError, slog.LevelError + 1}
	return levels[min(number, len(levels)-1)]
}
