package setting

import (
	"strings"

	"github.com/xrash/smetrics"
)

// Suggest returns the known name that name most likely misspells or shortens,
// or "" if none is close.
func Suggest(name string, known []string) string {
	name = strings.ToLower(Name(name))
	// A guess may differ in a third of its letters.
	best, least := "", max(1, len(name)/3)+1
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		distance := smetrics.WagnerFischer(name, lower, 1, 1, 1)
		if len(name) >= 4 && strings.Contains(lower, name) {
			distance = min(distance, max(1, len(name)/3))
		}
		if distance < least {
			best, least = candidate, distance
		}
	}
	return best
}

// Name returns a setting's name in its one spelling, with "_" for "-".
func Name(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "-", "_") }
