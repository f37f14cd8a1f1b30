//go:build upgrade

package upgrade

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// matches returns the first group of each match of the pattern.
func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// releasedCode returns the release's Go source, without its tests. Routes and
// the flags that have no effect are listed nowhere else.
func releasedCode(t *testing.T) string {
	var code strings.Builder
	must(t, filepath.WalkDir(released.source, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			code.WriteString(readFile(t, path))
		}
		return err
	}))
	return code.String()
}

// unlistedFlags returns the flags that some released command takes, though its help leaves them out.
func unlistedFlags(t *testing.T) []string {
	flags := strings.Fields("--flagfile= --fromenv= --tryfromenv= --undefok= --helpshort --define=a=b")
	code, list := releasedCode(t), `(?::| =) +(?:[^\n]*Fields\(|\[\]string\{)([^)}]*)`
	for _, name := range matches(`(\w+)`, strings.Join(matches(`Ignored`+list, code), " ")) {
		flags = append(flags, "--"+name+"=1")
	}
	for _, name := range matches(`(\w+)`, strings.Join(matches(`IgnoredSwitches`+list, code), " ")) {
		flags = append(flags, "--no"+name)
	}
	return flags
}

// listedFlags returns the flags in a help text. A switch is given as --noNAME, which only a switch accepts.
func listedFlags(help string) (flags []string) {
	for _, spellings := range matches(`(?m)^ +(--\S.*?)  `, help) {
		for spelling := range strings.SplitSeq(spellings, ", ") {
			name, _, takesValue := strings.Cut(strings.TrimLeft(spelling, "-"), " ")
			if takesValue {
				flags = append(flags, "--"+name+"=1")
			} else {
				flags = append(flags, "--no"+name)
			}
		}
	}
	return flags
}

// unknownFlags returns the flags that a command refuses. With --help it starts
// nothing, but still names the first flag that it does not know.
func (v *version) unknownFlags(t *testing.T, command, flags []string) (unknown []string) {
	for {
		args := slices.Concat(command[1:], missing(flags, unknown), []string{"--help"})
		output, err := exec.CommandContext(t.Context(), v.command(command[0]), args...).CombinedOutput()
		if err == nil {
			return unknown
		}
		named := matches(`unknown flag (--\w+)`, string(output))
		i := slices.IndexFunc(flags, func(flag string) bool { return slices.Contains(named, strings.Split(flag, "=")[0]) })
		if i < 0 || slices.Contains(unknown, flags[i]) {
			t.Fatalf("%s %v: %v: %s", v.name, command, err, output)
		}
		unknown = append(unknown, flags[i])
	}
}

func TestFlags(t *testing.T) {
	t.Parallel()
	programs, err := os.ReadDir(filepath.Join(released.build, "bin"))
	must(t, err)
	unlisted := unlistedFlags(t)
	unclaimed := unlisted

	var compare func(command ...string)
	compare = func(command ...string) {
		help := run(t, ".", released.command(command[0]), slices.Concat(command[1:], []string{"--help"})...)
		flags := listedFlags(help)
		if _, list, found := strings.Cut(help, "\nCOMMANDS:\n"); found {
			list, _, _ = strings.Cut(list, "\n\n")
			for _, subcommand := range matches(`(?m)^ +(\w+)`, list) {
				compare(command[0], subcommand)
			}
		} else if len(command) == 1 {
			taken := missing(unlisted, released.unknownFlags(t, command, unlisted))
			flags, unclaimed = append(flags, taken...), missing(unclaimed, taken)
		}
		if slices.Equal(command, []string{"mooncakectl"}) {
			return // It takes flags only after a subcommand.
		}
		refused := today.unknownFlags(t, command, append(flags, "--planted=1"))
		report(t, fmt.Sprint(command, " no longer takes"), missing(refused, []string{"--planted=1"}))
		if len(flags) == 0 || !slices.Contains(refused, "--planted=1") {
			t.Errorf("%v: the comparison finds no flags, or missed a planted one", command)
		}
	}
	for _, program := range programs {
		compare(program.Name())
		run(t, ".", today.command(program.Name()), "--version")
	}
	report(t, "read from the release's source, but no command of it takes", unclaimed)
}

// servedRoutes starts each of a version's HTTP servers, and lists which of the routes each one serves.
func (v *version) servedRoutes(t *testing.T, routes []string) (served []string) {
	lone, masters := v.startMasters(t, 1)
	port := proctest.Port(t)
	v.startHolder(t, masters, "--enable_http_server", "--bind_address=127.0.0.1", fmt.Sprint("--http_port=", port))
	for server, url := range map[string]string{
		"master":   lone[0].URL,
		"holder":   fmt.Sprint("http://127.0.0.1:", port),
		"metadata": v.startServer(t, "mooncake_http_metadata_server"),
		"REST": v.startServer(t, "mc_store_rest_server",
			"--master_server_address="+masters, "--local_hostname=127.0.0.1", "--global_segment_size=1MiB"),
	} {
		for _, route := range routes {
			method, path, _ := strings.Cut(strings.NewReplacer("{$}", "", "{key...}", "key").Replace(route), " ")
			status, body, err := proctest.Fetch(method, url+path, "")
			must(t, err)
			// A handler may well refuse the empty request. These two answers come from the router.
			if status != http.StatusMethodNotAllowed && body != "404 page not found\n" {
				served = append(served, route+" on the "+server+" server")
			}
		}
	}
	return served
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	routes := matches(`\.Handle(?:Func)?\("([A-Z]+ /[^"]*)"`, releasedCode(t))
	promised := released.servedRoutes(t, routes)
	for _, route := range routes {
		if !slices.ContainsFunc(promised, func(served string) bool { return strings.HasPrefix(served, route+" ") }) {
			t.Errorf("%s is in the release's source, but none of its servers has it", route)
		}
	}
	served := today.servedRoutes(t, append(routes, "GET /planted", "PUT /health"))
	report(t, "no longer served", missing(promised, served))
	wantNoticed(t, missing([]string{"GET /planted on the master server", "PUT /health on the master server", "GET /health on the master server"}, served),
		"GET /planted", "PUT /health")
}
