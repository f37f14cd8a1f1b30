// Command notices gathers the licences and notices of all that a build links.
//
//	notices FILE [BUILD FLAGS] PACKAGES
//
// Every build of a wheel, an archive or an image runs it, so the result always
// matches go.mod and the platform. It does the job of go-licenses, which
// `pip install` would have to download and compile, and which leaves out Go's
// own runtime and standard library.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const preface = `The programs and the library of mooncake-go contain the software below, each
under its own terms. The source of each module, also of those under the Mozilla
Public License, is at the address given, and "go mod download NAME@VERSION"
fetches it.
`

var (
	licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|unlicense)`)
	noticeName  = regexp.MustCompile(`(?i)^(notices?|patents|copyright|authors)(\.(txt|md))?$`)
)

// module and linkedPackage are the parts of `go list -json` that are needed here.
type module struct {
	Path, Version string
	Main          bool
	Replace       *module
}

type linkedPackage struct {
	ImportPath, Dir, Root string
	Standard              bool
	Module                module
}

// A component is a module, or Go itself.
type component struct {
	source string
	root   string
	// folders holds the folder of each linked package and all above it, relative
	// to root. A module may keep a second licence beside code that it has borrowed.
	folders map[string]bool
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: notices FILE [BUILD FLAGS] PACKAGES")
	}
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		log.Fatal("notices: ", err)
	}
}

func run(file string, build []string) error {
	packages, err := list(build)
	if err != nil {
		return err
	}
	text, err := render(group(packages))
	if err != nil {
		return err
	}
	return os.WriteFile(file, text, 0o644)
}

func list(build []string) ([]linkedPackage, error) {
	flags := []string{"list", "-deps", "-json=ImportPath,Dir,Root,Standard,Module"}
	command := exec.Command("go", append(flags, build...)...)
	command.Stderr = os.Stderr
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	var packages []linkedPackage
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var next linkedPackage
		if err := decoder.Decode(&next); err != nil {
			return nil, fmt.Errorf("go list: %w", err)
		}
		packages = append(packages, next)
	}
	return packages, nil
}

// group returns the components that the packages belong to, by title. This
// project's own module is not among them.
func group(packages []linkedPackage) map[string]component {
	components := map[string]component{}
	for _, p := range packages {
		if p.Module.Main {
			continue
		}
		title, c := componentOf(p, packages)
		if known, ok := components[title]; ok {
			c = known
		} else {
			c.folders = map[string]bool{".": true}
			components[title] = c
		}
		if folder, inside := strings.CutPrefix(p.Dir, c.root+"/"); inside {
			for ; folder != "."; folder = filepath.Dir(folder) {
				c.folders[folder] = true
			}
		}
	}
	return components
}

func componentOf(p linkedPackage, all []linkedPackage) (title string, c component) {
	if p.Standard {
		title = "Go's runtime and standard library, " + runtime.Version()
		return title, component{source: "https://go.dev/dl/", root: goLicenceFolder(p.Root, all)}
	}
	m := p.Module
	if m.Replace != nil && m.Replace.Version != "" {
		m = *m.Replace
	}
	title = m.Path + "@" + m.Version
	return title, component{source: "https://pkg.go.dev/" + title, root: moduleRoot(p)}
}

// moduleRoot works from the package's folder, since Go reports none for a vendored module.
func moduleRoot(p linkedPackage) string {
	return strings.TrimSuffix(p.Dir, strings.TrimPrefix(p.ImportPath, p.Module.Path))
}

// goLicenceFolder is normally GOROOT. Linux distributions move the licence out
// of it, and then golang.org/x/sys stands in, which has the same text.
func goLicenceFolder(goroot string, all []linkedPackage) string {
	if _, err := os.Stat(filepath.Join(goroot, "LICENSE")); err != nil {
		for _, p := range all {
			if p.Module.Path == "golang.org/x/sys" {
				return moduleRoot(p)
			}
		}
	}
	return goroot
}

func render(components map[string]component) ([]byte, error) {
	text := bytes.NewBufferString(preface)
	rule := strings.Repeat("=", 80)
	for _, title := range slices.Sorted(maps.Keys(components)) {
		c := components[title]
		files, err := c.legalFiles()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", title, err)
		}
		fmt.Fprintf(text, "\n%s\n%s\nSource: %s\n%[1]s\n", rule, title, c.source)
		for _, file := range files {
			content, err := os.ReadFile(filepath.Join(c.root, file))
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(text, "\n--- %s ---\n\n%s\n", file, content)
		}
	}
	return text.Bytes(), nil
}

// legalFiles returns paths relative to the root. It fails if none is a licence.
func (c component) legalFiles() ([]string, error) {
	var files []string
	licensed := false
	for _, folder := range slices.Sorted(maps.Keys(c.folders)) {
		entries, err := os.ReadDir(filepath.Join(c.root, folder))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			name := entry.Name()
			if entry.IsDir() || filepath.Ext(name) == ".go" {
				continue
			}
			if isLicence := licenceName.MatchString(name); isLicence || noticeName.MatchString(name) {
				files = append(files, filepath.Join(folder, name))
				licensed = licensed || isLicence
			}
		}
	}
	if !licensed {
		return nil, fmt.Errorf("no licence file in %s, so it may not be distributed", c.root)
	}
	return files, nil
}
