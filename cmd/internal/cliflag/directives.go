package cliflag

import (
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/mooncake/mooncake/internal/setting"
)

// maxDepth stops flag files that name each other.
const maxDepth = 16

// helpFlags are gflags' other ways to ask for help.
var helpFlags = []string{"helpfull", "helpshort", "helppackage", "helpxml"} //nolint:misspell // gflags' own spelling

// directive returns the handler of a flag that supplies other settings, or nil.
func (r *reader) directive(name string) func(value string) error {
	switch {
	case r.Defines && (name == "D" || name == "define"):
		return r.define
	case !r.Gflags:
		return nil
	case name == "flagfile":
		return r.flagFiles
	case name == "fromenv" || name == "tryfromenv":
		return func(names string) error { return r.fromEnv(names, name == "fromenv") }
	case name == "undefok":
		return func(names string) error {
			r.excused = append(r.excused, setting.ParseList(setting.Name(names))...)
			return nil
		}
	}
	return nil
}

func (r *reader) define(pair string) error {
	name, value, ok := strings.Cut(pair, "=")
	if !ok {
		return fmt.Errorf("-D %q has no value; write -Dkey=value", pair)
	}
	r.defines = append(r.defines, setting.Entry{Origin: "-D", Name: setting.Name(name), Value: value})
	return nil
}

func (r *reader) fromEnv(names string, required bool) error {
	for _, name := range setting.ParseList(setting.Name(names)) {
		variable := "FLAGS_" + name
		if value, ok := os.LookupEnv(variable); ok {
			if err := r.nested(variable, "--"+name+"="+value); err != nil {
				return err
			}
		} else if required {
			return fmt.Errorf("--fromenv: %s is not set; set it, or use --tryfromenv", variable)
		}
	}
	return nil
}

func (r *reader) flagFiles(paths string) error {
	for path := range strings.SplitSeq(paths, ",") {
		if path = strings.TrimSpace(path); path == "" {
			continue
		}
		text, err := setting.ReadText(path)
		if err != nil {
			return fmt.Errorf("--flagfile: %w", err)
		}
		for i, line := range strings.Split(text, "\n") {
			if err := r.flagLine(fmt.Sprint(path, ":", i+1), strings.TrimSpace(line)); err != nil {
				return err
			}
		}
	}
	return nil
}

// flagLine takes a comment, or one flag whose value is the rest of the line.
func (r *reader) flagLine(origin, line string) error {
	if line == "" || line[0] == '#' {
		return nil
	}
	if line[0] != '-' {
		return fmt.Errorf("%s: %q is not a flag; write --name=value, or begin a comment with #", origin, line)
	}
	end := strings.IndexFunc(line, func(c rune) bool { return c == '=' || unicode.IsSpace(c) })
	if end < 0 {
		return r.nested(origin, line)
	}
	value := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(line[end:]), "="))
	// Lines get pasted from scripts, quotes and all.
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		value = value[1 : n-1]
	} else if strings.Contains(value, " --") || strings.Contains(value, " #") || strings.HasSuffix(value, `\`) {
		return fmt.Errorf("%s: something follows the value in %q; give each flag and comment a line of its own, "+
			"or quote the value", origin, line)
	}
	return r.nested(origin, line[:end]+"="+value)
}

func (r *reader) nested(origin, flag string) error {
	if r.depth == maxDepth {
		return fmt.Errorf("%s: flags are nested %d deep; remove the one that leads back here", origin, maxDepth)
	}
	r.depth++
	defer func() { r.depth-- }()
	return r.scan(origin, []string{flag})
}
