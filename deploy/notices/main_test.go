package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

// tree makes a folder with these files. Each holds the words "text of" and its path.
func tree(t *testing.T, paths ...string) string {
	t.Helper()
	files, root := fstest.MapFS{}, t.TempDir()
	for _, path := range paths {
		files[path] = &fstest.MapFile{Data: []byte("text of " + path)}
	}
	if err := os.CopyFS(root, files); err != nil {
		t.Fatal(err)
	}
	return root
}

func inModule(root, path, folder string) linkedPackage {
	return linkedPackage{
		ImportPath: filepath.Join(path, folder),
		Dir:        filepath.Join(root, folder),
		Module:     module{Path: path, Version: "v1.2.3"},
	}
}

func rendered(t *testing.T, packages ...linkedPackage) string {
	t.Helper()
	text, err := render(group(packages))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func checkCount(t *testing.T, text string, want int, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if got := strings.Count(text, part); got != want {
			t.Errorf("%q is there %d times, want %d:\n%s", part, got, want, text)
		}
	}
}

func TestAModuleBringsTheFilesAboveItsLinkedPackages(t *testing.T) {
	root := tree(t, "License.md", "NOTICE.txt", "README.md", "a/LICENSE", "a/b/license.go", "unused/LICENSE")
	text := rendered(t, inModule(root, "example.com/m", "a/b"), inModule(root, "example.com/m", ""))
	checkCount(t, text, 1, "text of License.md", "text of NOTICE.txt", "text of a/LICENSE",
		"Source: https://pkg.go.dev/example.com/m@v1.2.3\n")
	checkCount(t, text, 0, "README", "license.go", "unused")
}

func TestAReplacedModulePointsToTheSourceThatWasLinked(t *testing.T) {
	p := inModule(tree(t, "LICENSE"), "example.com/m", "")
	p.Module.Replace = &module{Path: "example.com/fork", Version: "v2.0.0"}
	checkCount(t, rendered(t, p), 1, "Source: https://pkg.go.dev/example.com/fork@v2.0.0\n")
}

func TestAModuleWithoutALicenceStopsTheBuild(t *testing.T) {
	_, err := render(group([]linkedPackage{inModule(tree(t, "NOTICE"), "example.com/m", "")}))
	if err == nil || !strings.Contains(err.Error(), "example.com/m@v1.2.3: no licence file") {
		t.Fatalf("got %v, want an error that names the module", err)
	}
}

func TestGoHasALicenceWhereverItWasInstalledFrom(t *testing.T) {
	sys := inModule(tree(t, "LICENSE.sys", "unix/unix.go"), "golang.org/x/sys", "unix")
	standard := func(goroot string) linkedPackage {
		return linkedPackage{Standard: true, Root: goroot, Dir: goroot + "/src/os"}
	}
	official := rendered(t, standard(tree(t, "LICENSE", "src/os/os.go")), sys)
	checkCount(t, official, 1, "standard library", "text of LICENSE\n", "text of LICENSE.sys")
	repackaged := rendered(t, standard(tree(t, "src/os/os.go")), sys)
	checkCount(t, repackaged, 2, "text of LICENSE.sys")
}

func TestAPackageThatGoCannotListLeavesNoFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "notices")
	if err := run(file, []string{".", "./missing"}); err == nil {
		t.Error("a missing package gave no error")
	}
	if _, err := os.Stat(file); err == nil {
		t.Error("an incomplete file was written")
	}
}
