package pb

import (
	"fmt"
	"regexp/syntax"
)

// Lookups wait while the master matches keys, so a pattern is bounded as text and as a program.
const (
	maxPatternLength = 4096
	maxPatternSize   = 4096
)

// CheckPattern refuses a regular expression that is malformed or past a limit.
func CheckPattern(pattern string) error {
	if pattern == "" {
		return nil
	}
	_, err := PatternSize(pattern)
	return err
}

// PatternSize is about the number of steps that matching may take for each byte.
func PatternSize(pattern string) (int, error) {
	if err := atMost("bytes in a pattern", len(pattern), maxPatternLength); err != nil {
		return 0, err
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0, fmt.Errorf("%w; write it in RE2 syntax, which has no backreferences or lookaround", err)
	}
	size := sizeOf(parsed)
	return size, atMost("elements in a pattern, with its repetitions written out", size, maxPatternSize)
}

func sizeOf(r *syntax.Regexp) int {
	size := 1
	if r.Op == syntax.OpLiteral {
		size = len(r.Rune)
	}
	for _, sub := range r.Sub {
		size += sizeOf(sub)
	}
	if r.Op == syntax.OpRepeat {
		size *= max(1, r.Min, r.Max) // The parser bounds nested repetitions to 1000 in all.
	}
	return size
}
