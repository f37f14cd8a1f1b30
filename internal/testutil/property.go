// Package testutil has helpers for tests alone. Those that start the product are in its subfolders.
package testutil

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

// Property is rapid.Check with a fixed seed, so that a run in CI can be repeated, and
// without files of failures. Pass -rapid.seed=N or -rapid.checks=N to explore further.
func Property(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if !given[name] {
			if err := flag.Set(name, value); err != nil {
				t.Fatal(err)
			}
		}
	}
	rapid.Check(t, property)
}
