// Package ctl is mooncakectl. Results go to standard output, as a table or as one
// JSON value, and everything else goes to standard error.
package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/internal/setting"
)

const name = "mooncakectl"

// Scripts depend on the exit codes.
const (
	exitOK = iota
	exitFailed
	exitUsage
	exitNotFound
	exitNoMaster
)

// Process is a command's standard streams and environment, which tests replace.
type Process struct {
	In       io.Reader
	Out, Err io.Writer
	Env      setting.Env
}

// usageError is a mistake in the command line or the environment.
type usageError struct{ error }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Run runs a command line, whose first item is the program's name, and returns the exit code.
func Run(ctx context.Context, args []string, process Process) int {
	c := newCall(process)
	err := c.dispatch(ctx, args)
	if err == nil {
		return exitOK
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = errors.New("interrupted")
	}
	c.note("%v", err)
	switch {
	case !c.started || errors.As(err, new(usageError)):
		return exitUsage
	case errors.Is(err, client.ErrUnavailable) || errors.Is(err, client.ErrDenied) && !errors.Is(err, client.ErrTransfer):
		return exitNoMaster
	case errors.Is(err, client.ErrNotFound):
		return exitNotFound
	}
	return exitFailed
}

func (c *call) dispatch(ctx context.Context, args []string) error {
	app := &cli.App{
		Name:  name,
		Usage: "inspect and change a running KV-cache store",
		Description: "Flags go after the command. Exit codes: 0 done, 1 failed, 2 bad command line, 3 no such key, " +
			"4 no master answers, or it denies access.",
		Writer:    c.Out,
		ErrWriter: c.Err,
		Commands: []*cli.Command{c.status(), c.ls(), c.get(), c.put(), c.rm(), c.pin(), c.unpin(), c.prefix(),
			c.tenants(), c.clients(), c.sizing(), c.record(), c.drain(), c.members(), c.doctor(), completion()},
		// The default would end the process for some errors.
		ExitErrHandler: func(*cli.Context, error) {},
	}
	var names []string
	for _, command := range app.Commands {
		names, command.HideHelpCommand = append(names, command.Name), true
		command.Before = func(*cli.Context) error {
			c.started = true
			return nil
		}
	}
	first := ""
	if len(args) > 1 {
		first = args[1]
	}
	switch command := app.Command(first); {
	case command != nil:
		args = closeSwitches(args, command)
	case first == "help":
		args = slices.Concat(args[:1], args[2:], []string{"--help"})
	case first == "" || first[0] == '-' && !slices.Contains([]string{"h", "help", "v", "version"}, strings.TrimLeft(first, "-")):
		return fmt.Errorf("name a command first, and its flags after it: %s", strings.Join(names, ", "))
	case first[0] != '-':
		return fmt.Errorf("there is no command %q; try %s", first, cmp.Or(setting.Suggest(first, names), strings.Join(names, ", ")))
	}
	return cliflag.Run(ctx, app, args)
}

// closeSwitches gives each switch its value. Otherwise cliflag would take a following key such as "1" or "on" for that value.
func closeSwitches(args []string, command *cli.Command) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if strings.HasPrefix(args[i], "-") && slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool {
			_, isSwitch := flag.(*cli.BoolFlag)
			return isSwitch && slices.Contains(flag.Names(), setting.Name(strings.TrimLeft(args[i], "-")))
		}) {
			args[i] += "=true"
		}
	}
	return args
}
