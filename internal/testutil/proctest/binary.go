package proctest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
)

// prebuiltVariable names a folder of commands, for an emulated guest that is too slow to build them.
const prebuiltVariable = "PROCTEST_COMMANDS"

var binaries struct {
	dir   string
	built sync.Map // command name to func() (string, error)
}

// Binary returns the path of one of the project's commands. It builds each
// once per run, with the test binary's own -race and -tags.
func Binary(t testing.TB, command string) string {
	t.Helper()
	once, _ := binaries.built.LoadOrStore(command, sync.OnceValues(func() (string, error) { return build(command) }))
	path, err := once.(func() (string, error))()
	if err != nil {
		t.Fatalf("build %s: %v", command, err)
	}
	return path
}

func build(command string) (string, error) {
	if dir := os.Getenv(prebuiltVariable); dir != "" {
		return filepath.Join(dir, command), nil
	}
	info, ok := debug.ReadBuildInfo()
	if !ok || binaries.dir == "" {
		return "", errors.New("run this through go test, with a TestMain that calls proctest.Main")
	}
	args := []string{"-buildvcs=false"}
	for _, setting := range info.Settings {
		if setting.Key == "-race" || setting.Key == "-tags" {
			args = append(args, setting.Key+"="+setting.Value)
		}
	}
	args = append(args, info.Main.Path+"/cmd/"+command)
	path := filepath.Join(binaries.dir, command)
	if _, err := runGo(append([]string{"build", "-ldflags=-w", "-o", path}, args...)); err != nil {
		return "", err
	}
	return path, watchSources(args)
}

// watchSources lists the folders that a command is built from. go test notes
// what a test opens, and would otherwise replay a cached pass after the
// command had changed.
func watchSources(args []string) error {
	const ownFolders = "{{if and .Module .Module.Main}}{{.Dir}}\n{{end}}"
	folders, err := runGo(append([]string{"list", "-deps", "-f", ownFolders}, args...))
	if err != nil {
		return err
	}
	for folder := range strings.Lines(folders) {
		if _, err := os.ReadDir(strings.TrimSuffix(folder, "\n")); err != nil {
			return err
		}
	}
	return nil
}

func runGo(args []string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s", cmd, err, &stderr)
	}
	return string(stdout), nil
}
