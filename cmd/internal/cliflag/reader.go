package cliflag

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/setting"
)

// reader gathers a command's settings from all their sources.
type reader struct {
	Dialect
	own    map[string]cli.Flag
	isBool map[string]bool // has every name that is accepted

	flags, defines []setting.Entry // in the order given
	unknownFlags   []setting.Entry
	excused        []string // by --undefok
	depth          int      // of flag files

	given       map[string]string
	words       []string // that are not flags
	unknownKeys []string
}

func newReader(d Dialect, flags []cli.Flag) *reader {
	r := &reader{Dialect: d, own: map[string]cli.Flag{}, isBool: map[string]bool{}, given: map[string]string{}}
	for _, name := range d.Ignored {
		r.isBool[name] = false
	}
	for _, name := range d.IgnoredSwitches {
		r.isBool[name] = true
	}
	// Backwards, so that the command's flags outrank those of urfave/cli.
	for _, flag := range slices.Backward(flags) {
		for _, name := range flag.Names() {
			r.own[name] = flag
			_, r.isBool[name] = flag.(*cli.BoolFlag)
		}
	}
	return r
}

func (r *reader) read(args []string) error {
	if err := r.scan("", args); err != nil {
		return err
	}
	for _, e := range r.unknownFlags {
		if !slices.Contains(r.excused, e.Name) && !slices.Contains(r.excused, strings.TrimPrefix(e.Name, "no")) {
			return fmt.Errorf("%sunknown flag --%s;%s --help lists them all", prefix(e.Origin), e.Name, r.hint(e.Name, " did you mean --%s?"))
		}
	}
	if slices.ContainsFunc(r.flags, func(e setting.Entry) bool { return r.own[e.Name] == cli.HelpFlag }) {
		r.given["help"] = "true"
		return nil
	}
	keys, err := r.fileEntries()
	if err != nil {
		return err
	}
	for _, e := range append(keys, r.defines...) {
		if err := r.setKey(e); err != nil {
			return err
		}
	}
	for _, e := range r.flags {
		if err := r.set(e.Name, e.Value); err != nil {
			return fmt.Errorf("%s--%s: %w", prefix(e.Origin), e.Name, err)
		}
	}
	if r.Refuse != nil {
		return r.Refuse(r.given)
	}
	return nil
}

// scan sorts args into flags and other words. Their origin is "" on the command line.
func (r *reader) scan(origin string, args []string) error {
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		switch {
		case arg == "--":
			r.words = append(r.words, args...)
			return nil
		case len(arg) < 2 || arg[0] != '-':
			r.words = append(r.words, arg)
			continue
		case r.Defines && strings.HasPrefix(arg, "-D") && arg != "-D":
			arg = "-D=" + strings.TrimPrefix(arg[2:], "=")
		}
		name, value, hasValue := strings.Cut(strings.TrimPrefix(arg[1:], "-"), "=")
		if name = setting.Name(name); r.Gflags && slices.Contains(helpFlags, name) {
			name = "help"
		}
		boolean, known := r.isBool[name]
		directive := r.directive(name)
		negated := strings.TrimPrefix(strings.TrimPrefix(name, "no"), "_")
		switch {
		case !known && r.isBool[negated] && !hasValue:
			name, value = negated, "false"
		case !known && directive == nil:
			r.unknownFlags = append(r.unknownFlags, setting.Entry{Origin: origin, Name: name})
			continue
		case hasValue:
		case boolean:
			// As in Mooncake, a boolean does not take the next word as its value. People
			// write "--x true" all the same, so a word that means true is dropped.
			if value = "true"; len(args) > 0 && isTrue(args[0]) {
				args = args[1:]
			}
		case len(args) == 0:
			return fmt.Errorf("%s--%s needs a value; write --%[2]s=VALUE", prefix(origin), name)
		default:
			value, args = args[0], args[1:]
		}
		if directive == nil {
			r.flags = append(r.flags, setting.Entry{Origin: origin, Name: name, Value: value})
		} else if err := directive(value); err != nil {
			return err
		}
	}
	return nil
}

func isTrue(text string) bool {
	on, _ := setting.ParseBool(text)
	return on
}

func (r *reader) fileEntries() ([]setting.Entry, error) {
	path := ""
	for _, e := range r.flags {
		if e.Name == r.File {
			path = strings.TrimSpace(e.Value)
		}
	}
	switch {
	case path != "":
		entries, err := setting.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", r.File, err)
		}
		return entries, nil
	case r.WithoutFile != nil:
		return r.WithoutFile()
	}
	return nil, nil
}

// setKey takes a setting that is not a flag. Files are shared between programs
// and releases, so an unknown key is no error.
func (r *reader) setKey(e setting.Entry) error {
	name := cmp.Or(r.Keys[e.Name], e.Name)
	if _, known := r.isBool[name]; !known || slices.Contains([]string{r.File, "help", "h", "version"}, name) {
		r.unknownKeys = append(r.unknownKeys, prefix(e.Origin)+e.Name+r.hint(e.Name, " (did you mean %s?)"))
		return nil
	}
	if e.Err == nil {
		e.Err = r.set(name, e.Value)
	}
	if e.Err != nil {
		return fmt.Errorf("%s%s: %w", prefix(e.Origin), e.Name, e.Err)
	}
	return nil
}

// set checks a value here, where its origin is known, and not only when urfave/cli parses it.
func (r *reader) set(name, value string) error {
	value = strings.TrimSpace(value)
	if r.isBool[name] {
		on, err := setting.ParseBool(value)
		r.given[name] = strconv.FormatBool(on)
		return err
	}
	r.given[name] = value
	if flag, ok := r.own[name].(*cli.GenericFlag); ok {
		return flag.Value.Set(value)
	}
	return nil
}

// hint formats the name that is closest, if any is. The command's own flags win a tie.
func (r *reader) hint(name, format string) string {
	known := slices.Concat(slices.Sorted(maps.Keys(r.own)), slices.Sorted(maps.Keys(r.Keys)), r.Ignored, r.IgnoredSwitches)
	if r.Gflags {
		known = append(known, "flagfile")
	}
	if closest := setting.Suggest(name, known); closest != "" && closest != name {
		return fmt.Sprintf(format, closest)
	}
	return ""
}

func prefix(origin string) string {
	if origin == "" {
		return ""
	}
	return origin + ": "
}
