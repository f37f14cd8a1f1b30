//go:build upgrade

package upgrade

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

const module = "github.com/mooncake/mooncake"

// renamed has the internal types that are in a released signature, and have a new path or
// name. No code outside the module can name them, so that alone breaks nobody.
var renamed = map[string]string{
	module + "/internal/door.Door": module + "/internal/socket.Protocol",
	module + "/internal/sock.Conn": module + "/internal/socket.Conn",
}

// goBreaks returns apidiff's incompatible changes, less those that renamed explains in full.
func goBreaks(t *testing.T, before, after string) (breaks []string) {
	export := filepath.Join(t.TempDir(), "export")
	run(t, before, *apidiff, "-m", "-w", export, module)
	changed, name := regexp.MustCompile(`: changed from (.*) to (.*)`), regexp.MustCompile(`[\w./-]+`)
	for line := range strings.Lines(run(t, after, *apidiff, "-m", "-incompatible", export, module)) {
		types := changed.FindStringSubmatch(line)
		if types == nil || types[2] != name.ReplaceAllStringFunc(types[1], func(old string) string { return cmp.Or(renamed[old], old) }) {
			breaks = append(breaks, strings.TrimSpace(line))
		}
	}
	return breaks
}

func TestGoAPI(t *testing.T) {
	t.Parallel()
	report(t, "an incompatible change", goBreaks(t, released.source, today.source))

	// Only the first function's change is explained by a rename alone.
	sample := func(folder, code string) string {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, fstest.MapFS{
			"go.mod":                       {Data: []byte("module " + module)},
			"internal/" + folder + "/x.go": {Data: []byte("package x; type Conn int; type Other int")},
			"api.go":                       {Data: []byte(`package api; import "` + module + "/internal/" + folder + `"; ` + code)},
		}))
		return dir
	}
	breaks := goBreaks(t,
		sample("sock", "func Moved(x.Conn) {}; func Gone() {}; func Swapped(x.Conn) {}; func Widened(x.Conn) {}"),
		sample("socket", "func Moved(x.Conn) {}; func Swapped(x.Other) {}; func Widened(x.Conn, int) {}"))
	wantNoticed(t, breaks, "Gone: removed", "Swapped: changed", "Widened: changed")
}

func pythonFacts(t *testing.T, source string) []string {
	return strings.Split(run(t, ".", *python, "-B", "surface.py", filepath.Join(source, "python")), "\n")
}

func TestPythonAPI(t *testing.T) {
	t.Parallel()
	promised := pythonFacts(t, released.source)
	report(t, "no longer true", missing(promised, pythonFacts(t, today.source)))

	broken := edited(t, "python/mooncake", "store/__init__.py",
		"def get_hostname(", "def hostname(",
		"def remove_all(self, force: bool = False", "def remove_all(self, force: bool = True",
		"def unregister_buffer(self, buffer_ptr: int", "def unregister_buffer(self, buffer_ptr: int, size: int",
		"def batch_probe_key(self, keys: Sequence[Key]", "def batch_probe_key(self, keys: Sequence[Key], /",
		"def close(self", "def close(self, harmless: int = 0")
	wantNoticed(t, missing(promised, pythonFacts(t, broken)),
		"get_hostname", "remove_all has the default", "unregister_buffer can be called with 2", " by name")
}

// cFacts returns the prototypes, constants and layouts of a tree's headers, as the compiler
// sees them. A prototype counts only if the library exports its function.
func cFacts(t *testing.T, source, build string) (facts []string) {
	library, err := elf.Open(filepath.Join(build, "lib/libmooncake.so"))
	must(t, err)
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	must(t, err)

	object, prototypes := filepath.Join(t.TempDir(), "o"), filepath.Join(t.TempDir(), "prototypes")
	run(t, source, "gcc", "-c", "-g", "-fno-eliminate-unused-debug-types", "-aux-info", prototypes, "-o", object,
		"-include", "include/mooncake_engine.h", "-x", "c", "include/mooncake.h")
	for _, match := range regexp.MustCompile(`extern .*?\b(mooncake_\w+) \(.*`).FindAllStringSubmatch(readFile(t, prototypes), -1) {
		if slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == match[1] && s.Section != elf.SHN_UNDEF }) {
			facts = append(facts, match[0])
		}
	}

	compiled, err := elf.Open(object)
	must(t, err)
	defer compiled.Close()
	debug, err := compiled.DWARF()
	must(t, err)
	for entries := debug.Reader(); ; {
		entry, err := entries.Next()
		if must(t, err); entry == nil {
			return facts
		}
		name, _ := entry.Val(dwarf.AttrName).(string)
		if entry.Tag == dwarf.TagEnumerator {
			facts = append(facts, fmt.Sprint(name, " = ", entry.Val(dwarf.AttrConstValue)))
		} else if entry.Tag == dwarf.TagTypedef && strings.HasPrefix(name, "mooncake_") {
			typedef, err := debug.Type(entry.Offset)
			must(t, err)
			facts = append(facts, layout(name, typedef.(*dwarf.TypedefType).Type)...)
		}
	}
}

func layout(name string, of dwarf.Type) (facts []string) {
	structure, ok := of.(*dwarf.StructType)
	if !ok {
		return []string{fmt.Sprint(name, " is ", of)}
	}
	for _, field := range structure.Field {
		facts = append(facts, fmt.Sprintf("%s.%s is %v at %d", name, field.Name, field.Type, field.ByteOffset))
	}
	// Options start with their own size, which lets them grow at the end.
	if !strings.HasSuffix(name, "_options") {
		facts = append(facts, fmt.Sprintf("%s has %d bytes", name, structure.ByteSize))
	}
	return facts
}

func TestCAPI(t *testing.T) {
	t.Parallel()
	promised := cFacts(t, released.source, released.build)
	report(t, "no longer declared so, or not exported", missing(promised, cFacts(t, today.source, today.build)))

	broken := edited(t, "include", "mooncake.h",
		"MOONCAKE_LEASED = -706", "MOONCAKE_LEASED = -1",
		"size_t at, offset, size;", "size_t at, offset, size, more;",
		"int32_t replicas;", "int16_t replicas;",
		"int mooncake_ping(mooncake_store store", "int mooncake_ping(mooncake_store store, int more")
	wantNoticed(t, missing(promised, cFacts(t, broken, released.build)),
		"MOONCAKE_LEASED", "mooncake_ping", "mooncake_put_options.replicas", "mooncake_range has 32 bytes")

	// This library exports one function, and only calls another.
	small := t.TempDir()
	must(t, os.CopyFS(small, fstest.MapFS{"lib/x.c": {Data: []byte("int mooncake_ping(); int mooncake_free() { return mooncake_ping(); }")}}))
	run(t, small, "gcc", "-shared", "-fPIC", "-o", "lib/libmooncake.so", "lib/x.c")
	lost := strings.Join(missing(promised, cFacts(t, released.source, small)), "\n")
	if !strings.Contains(lost, "mooncake_ping (") || strings.Contains(lost, "mooncake_free (") {
		t.Errorf("a library with only mooncake_free is said to lack:\n%s", lost)
	}
}

func TestReleasedCProgramsRunOnTodaysLibrary(t *testing.T) {
	t.Parallel()
	_, master := today.startMasters(t, 1)
	for example, want := range map[string]string{
		"quickstart": "whole: hello, world\nrange: world\nexists after removal: 0\n",
		"transfer":   "the peer holds: hello\n",
	} {
		// It is linked with the released library, and finds today's when it starts.
		program := filepath.Join(t.TempDir(), example)
		run(t, released.source, "gcc", "-Iinclude", "examples/c/"+example+".c", "-Lbuild/lib", "-lmooncake", "-o", program)
		p := proctest.Start(t, "env", "LD_LIBRARY_PATH="+filepath.Join(today.build, "lib"), program, master)
		if code := p.Wait(); code != 0 || !strings.Contains(p.Log(), want) {
			t.Errorf("%s ended with %d, want 0 and the output %q", example, code, want)
		}
	}
}

// missing returns the promised facts that are not among those found.
func missing(promised, found []string) []string {
	return slices.DeleteFunc(slices.Clone(promised), func(fact string) bool { return slices.Contains(found, fact) })
}

func report(t *testing.T, what string, breaks []string) {
	t.Helper()
	for _, line := range breaks {
		t.Errorf("%s: %s", what, line)
	}
}

// edited copies a folder of the release into a new tree, and replaces pairs of texts in one file.
func edited(t *testing.T, folder, file string, oldNew ...string) (source string) {
	source = t.TempDir()
	must(t, os.CopyFS(filepath.Join(source, folder), os.DirFS(filepath.Join(released.source, folder))))
	text := strings.NewReplacer(oldNew...).Replace(readFile(t, source, folder, file))
	must(t, os.WriteFile(filepath.Join(source, folder, file), []byte(text), 0o600))
	return source
}

// wantNoticed shows that a comparison can fail. It takes what the comparison found in a tree that
// was broken on purpose, and wants each of the texts in a finding and one of them in each finding.
func wantNoticed(t *testing.T, found []string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		before := len(found)
		if found = slices.DeleteFunc(found, func(line string) bool { return strings.Contains(line, text) }); len(found) == before {
			t.Errorf("the comparison missed a planted break: %s", text)
		}
	}
	report(t, "taken for a break, though none was planted", found)
}
