// Package cliflag lets urfave/cli commands take flags as Mooncake's commands
// do: one or two dashes, "-" or "_" inside names, and --x, --nox or --x=yes
// for booleans.
//
// Settings from files and variables become flags too, so that each is parsed in
// one place wherever it was written.
package cliflag

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
)

// A Dialect is what a command takes besides its own flags, so as to stand in for
// Mooncake's command of that name. The zero value takes nothing more.
type Dialect struct {
	// Ignored and IgnoredSwitches name flags that are accepted without effect. The
	// switches are booleans. A flag of the command's own outranks both.
	Ignored, IgnoredSwitches []string
	// Refuse may reject flags whose loss would mislead. It sees the last value of
	// each flag that was given, booleans as "true" or "false".
	Refuse func(given map[string]string) error
	// Gflags adds --flagfile, --fromenv, --tryfromenv and --undefok.
	Gflags bool
	// Defines adds -Dkey=value and --define, which outrank the file.
	Defines bool

	// File names the flag that gives a file of settings, which flags outrank.
	File string
	// WithoutFile supplies settings when that flag is not given.
	WithoutFile func() ([]setting.Entry, error)
	// Keys maps a file's keys to their flags, where the names differ.
	Keys map[string]string
}

// An Action does a command's work. It calls Warn on the settings once it has a logger.
type Action func(*cli.Context, Settings) error

// Main runs app on the process's arguments and exits with 1 if it fails. The
// first SIGINT or SIGTERM cancels the action's context; the second kills.
func Main(app *cli.App) { Dialect{}.Main(app, nil) }

// Run runs app on args, whose first item is the program's name.
func Run(ctx context.Context, app *cli.App, args []string) error {
	return Dialect{}.Run(ctx, app, args, nil)
}

// Main is the function Main, in this dialect. An action that is not nil replaces app's own.
func (d Dialect) Main(app *cli.App, action Action) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := d.Run(ctx, app, os.Args, action); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", app.Name, err)
		os.Exit(1)
	}
}

// Run is the function Run, in this dialect. An action that is not nil replaces app's own.
func (d Dialect) Run(ctx context.Context, app *cli.App, args []string, action Action) error {
	app.Version = sys.Version
	app.HideHelpCommand = true
	// The default prints the whole help text, which buries the error.
	app.OnUsageError = func(_ *cli.Context, err error, _ bool) error { return err }
	words, flags := []string{args[0]}, append(slices.Clone(app.Flags), cli.VersionFlag)
	args = args[1:]
	if len(args) > 0 {
		if command := app.Command(args[0]); command != nil {
			command.OnUsageError = app.OnUsageError
			words, flags, args = append(words, args[0]), slices.Clone(command.Flags), args[1:]
		}
	}
	// Where --v is a log level, urfave/cli must not take it for --version.
	if app.HideVersion = slices.ContainsFunc(app.Flags, named("v")); app.HideVersion {
		app.Flags = append(slices.Clip(app.Flags), versionFlag)
	}
	r := newReader(d, append(flags, cli.HelpFlag))
	if err := r.read(args); err != nil {
		return err
	}
	if app.HideVersion && r.given["version"] == "true" {
		_, err := fmt.Fprintln(os.Stdout, app.Name, "version", app.Version)
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(r.given)) {
		if r.own[name] != nil {
			words = append(words, "--"+name+"="+r.given[name])
		}
	}
	if action != nil {
		app.Action = func(c *cli.Context) error { return action(c, Settings{r}) }
	}
	return app.RunContext(ctx, slices.Concat(words, []string{"--"}, r.words))
}

var versionFlag = &cli.BoolFlag{Name: "version", Usage: "print the version", DisableDefaultText: true}

func named(name string) func(cli.Flag) bool {
	return func(flag cli.Flag) bool { return slices.Contains(flag.Names(), name) }
}

// Settings are what a command was given, from all sources.
type Settings struct{ r *reader }

// Warn logs the settings that were accepted and have no effect.
func (s Settings) Warn(log *slog.Logger) {
	setting.WarnOfUnread(log, os.Environ())
	r := s.r
	ignored := slices.DeleteFunc(slices.Sorted(maps.Keys(r.given)), func(name string) bool { return r.own[name] != nil })
	if len(ignored) > 0 {
		log.Warn("ignoring settings of Mooncake's that have no meaning here", "settings", ignored)
	}
	if len(r.unknownKeys) > 0 {
		log.Warn("ignoring unknown settings; check their spelling", "settings", r.unknownKeys)
	}
}
