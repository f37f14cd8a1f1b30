// Command multicall prepares the build of all commands as one program, for the
// wheel, where each would otherwise carry its own copy of the libraries.
//
//	multicall FOLDER ./cmd/a ./cmd/b ...
//
// Go imports no main package, so it writes an overlay for `go build -overlay
// FOLDER/overlay.json ./cmd/multicall`, in which each command is a library and
// cmd/multicall calls the one that MOONCAKE_GO_COMMAND names. Unlike argv[0], a
// variable is still there when a command starts its own executable again.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const dispatcher = `package main

import (
	"fmt"
	"os"
%s)

var commands = map[string]func(){
%s}

func main() {
	name := os.Getenv("MOONCAKE_GO_COMMAND")
	if commands[name] == nil {
		fmt.Fprintln(os.Stderr, "this program holds the wheel's commands; run one by its name, such as mooncake_master")
		os.Exit(2)
	}
	// For ps and pgrep.
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
	commands[name]()
}
`

var packageClause = regexp.MustCompile(`(?m)^package main$`)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: multicall FOLDER ./cmd/a ./cmd/b ...")
	}
	sources, err := rewrite(os.Args[2:])
	if err == nil {
		err = writeOverlay(os.Args[1], sources)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// rewrite returns the files that the build is to see, by path.
func rewrite(commands []string) (map[string]string, error) {
	sources := map[string]string{}
	var imports, table strings.Builder
	for _, folder := range commands {
		name := filepath.Base(folder)
		files, _ := filepath.Glob(filepath.Join(folder, "*.go"))
		for _, file := range files {
			source, err := os.ReadFile(file)
			if err != nil {
				return nil, err
			}
			sources[file] = packageClause.ReplaceAllString(string(source), "package "+name)
		}
		sources[filepath.Join(folder, "multicall.go")] = "package " + name + "\n\nfunc Main() { main() }\n"
		fmt.Fprintf(&imports, "\t%q\n", "github.com/mooncake/mooncake/cmd/"+name)
		fmt.Fprintf(&table, "\t%q: %[1]s.Main,\n", name)
	}
	sources["cmd/multicall/main.go"] = fmt.Sprintf(dispatcher, &imports, &table)
	return sources, nil
}

func writeOverlay(folder string, sources map[string]string) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	replace := map[string]string{}
	for path, source := range sources {
		// Without the .go, so that `go build ./...` finds no package in the folder.
		replace[path] = filepath.Join(folder, strings.ReplaceAll(path, "/", "-")+".txt")
		if err := os.WriteFile(replace[path], []byte(source), 0o644); err != nil {
			return err
		}
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, "overlay.json"), overlay, 0o644)
}
