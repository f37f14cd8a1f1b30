// Package proptest runs property tests from a fixed seed, so that a run in CI
// can be repeated. Pass -rapid.seed=N or -rapid.checks=N to explore further.
package proptest

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

// Check is rapid.Check with a default seed, and without files of failures.
func Check(t *testing.T, property func(*rapid.T)) {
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
