package cliflag

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/setting"
)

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

// Var is a flag of any type. Its default is what *into holds.
func Var[T any](name, usage string, into *T, parse func(string) (T, error), format func(T) string) cli.Flag {
	return &cli.GenericFlag{Name: name, Usage: usage, Value: value[T]{into, parse, format}}
}

// Size is a flag that takes a byte count.
func Size(name, usage string, into *int64) cli.Flag {
	return Var(name, usage, into, setting.ParseSize, setting.FormatSize)
}

// Duration is a flag whose bare numbers count in unit.
func Duration(name, usage string, unit time.Duration, into *time.Duration) cli.Flag {
	parse := func(text string) (time.Duration, error) { return setting.ParseDuration(text, unit) }
	return Var(name, usage, into, parse, time.Duration.String)
}

// List is a flag that takes a comma-separated list.
func List(name, usage string, into *[]string) cli.Flag {
	parse := func(text string) ([]string, error) { return setting.ParseList(text), nil }
	format := func(items []string) string { return strings.Join(items, ",") }
	return Var(name, usage, into, parse, format)
}

// Text is a flag that takes any text.
func Text(name, usage string, into *string) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: usage, Value: *into, Destination: into}
}

// Switch is a boolean flag.
func Switch(name, usage string, into *bool) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, Value: *into, Destination: into}
}

// Int is a flag that takes a whole number of 0 or more.
func Int(name, usage string, into *int) cli.Flag {
	return Var(name, usage, into, setting.ParseInt, strconv.Itoa)
}

// Port is a flag that takes a TCP port.
func Port(name, usage string, into *int) cli.Flag {
	return Var(name, usage, into, setting.ParsePort, strconv.Itoa)
}

// Ratio is a flag that takes a share from 0 to 1.
func Ratio(name, usage string, into *float64) cli.Flag {
	return Var(name, usage, into, setting.ParseRatio, func(ratio float64) string { return fmt.Sprint(ratio) })
}
