package integration

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// mayImport gives each top-level folder the others that it may import.
func mayImport() map[string][]string {
	// A folder may import those of the layers before its own.
	layers := [][]string{
		{"internal"},
		{"security"},
		{"allocator", "eviction", "segment", "transport"},
		{"rdma", "shm", "tcp"},
		{"engine"},
		{"client", "master"},
		{"cmd", "integration"},
	}
	allowed := map[string][]string{}
	for i, layer := range layers {
		for _, folder := range layer {
			allowed[folder] = slices.Concat(layers[:i]...)
		}
	}
	// Released signatures tie these two: a segment has a transport.RegionID, and transport/link exposes segments.
	allowed["segment"] = append(allowed["segment"], "transport")
	allowed["transport"] = append(allowed["transport"], "segment")
	return allowed
}

// It reads the files itself, so that it covers every build tag. Tests and their helpers may import anything.
func TestImportsRunOneWay(t *testing.T) {
	const module = "github.com/mooncake/mooncake/"
	allowed, root, seen := mayImport(), os.DirFS(".."), map[string]bool{}
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if path == "build" || path == "internal/testutil" || entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../"+path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		from, _, _ := strings.Cut(path, "/")
		seen[from] = true
		for _, spec := range file.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if to, _, _ := strings.Cut(imported, "/"); ours && to != from && !slices.Contains(allowed[from], to) {
				t.Errorf("%s imports %s; %s/ may import only %v", path, imported, from, allowed[from])
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for folder := range allowed {
		if !seen[folder] {
			t.Errorf("%s/ is in a layer, but has no source", folder)
		}
	}
}
