// Package cliflag lets urfave/cli commands take flags as Mooncake's commands
// do: one or two dashes, "-" or "_" inside names, and --x, --nox or --x=yes
// for booleans.
package cliflag

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/version"
)

// Main runs app on the process's arguments and exits with 1 if it fails. The
// first SIGINT or SIGTERM cancels the action's context; the second kills.
func Main(app *cli.App) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := Run(ctx, app, os.Args); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", app.Name, err)
		os.Exit(1)
	}
}

// Run runs app on args, whose first item is the program's name.
func Run(ctx context.Context, app *cli.App, args []string) error {
	app.Version = version.Number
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
	normal, err := normalize(append(flags, cli.HelpFlag), args)
	if err != nil {
		return err
	}
	return app.RunContext(ctx, append(words, normal...))
}

// normalize rewrites every flag as --name=value, and moves other words to the end.
func normalize(flags []cli.Flag, args []string) ([]string, error) {
	isBool := map[string]bool{}
	for _, flag := range flags {
		for _, name := range flag.Names() {
			_, isBool[name] = flag.(*cli.BoolFlag)
		}
	}
	var normal []string
	others := []string{"--"}
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			others = append(others, args[i+1:]...)
			break
		}
		if len(args[i]) < 2 || args[i][0] != '-' {
			others = append(others, args[i])
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimPrefix(args[i][1:], "-"), "=")
		name = strings.ReplaceAll(name, "-", "_")
		boolean, known := isBool[name]
		negated := strings.TrimPrefix(strings.TrimPrefix(name, "no"), "_")
		switch {
		case !known && isBool[negated] && !hasValue:
			name, value = negated, "false"
		case !known:
			return nil, fmt.Errorf("unknown flag --%s; did you mean %s? --help lists them all",
				name, cli.SuggestFlag(flags, name, true))
		case boolean && hasValue:
			on, err := setting.ParseBool(value)
			if err != nil {
				return nil, fmt.Errorf("--%s: %w", name, err)
			}
			value = strconv.FormatBool(on)
		case boolean:
			value = "true"
		case !hasValue && i+1 == len(args):
			return nil, fmt.Errorf("--%s needs a value; write --%[1]s=VALUE", name)
		case !hasValue:
			i++
			value = args[i]
		}
		normal = append(normal, "--"+name+"="+value)
	}
	return append(normal, others...), nil
}

// value adapts a parser and a printer to cli.Generic.
type value[T any] struct {
	into   *T
	parse  func(string) (T, error)
	format func(T) string
}

func (v value[T]) Set(text string) error {
	parsed, err := v.parse(text)
	if err == nil {
		*v.into = parsed
	}
	return err
}

func (v value[T]) String() string {
	if v.into == nil {
		return ""
	}
	return v.format(*v.into)
}

// Size is a flag that takes a byte count. Its default is what *into holds.
func Size(name, usage string, into *int64) cli.Flag {
	return &cli.GenericFlag{Name: name, Usage: usage, Value: value[int64]{into, setting.ParseSize, setting.FormatSize}}
}

// Duration is a flag whose bare numbers count in unit. Its default is what *into holds.
func Duration(name, usage string, unit time.Duration, into *time.Duration) cli.Flag {
	parse := func(text string) (time.Duration, error) { return setting.ParseDuration(text, unit) }
	return &cli.GenericFlag{Name: name, Usage: usage, Value: value[time.Duration]{into, parse, time.Duration.String}}
}

// List is a flag that takes a comma-separated list. Its default is what *into holds.
func List(name, usage string, into *[]string) cli.Flag {
	parse := func(text string) ([]string, error) { return setting.ParseList(text), nil }
	format := func(items []string) string { return strings.Join(items, ",") }
	return &cli.GenericFlag{Name: name, Usage: usage, Value: value[[]string]{into, parse, format}}
}
