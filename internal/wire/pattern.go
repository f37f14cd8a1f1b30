package wire

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// The master matches keys against a pattern, so that is bounded both as text and as a program.
const (
	maxPatternLength = 4096
	maxPatternSize   = 4096
)

// Pattern is a regular expression within the limits.
type Pattern struct {
	*regexp.Regexp
	// Size is about the number of steps that matching may take for each byte.
	Size int
}

// lastPattern spares each step of a removal the compiling, which can take longer than the step.
var lastPattern atomic.Pointer[Pattern]

// CheckPattern refuses a regular expression that is malformed or past a limit.
func CheckPattern(text string) (err error) {
	if text != "" {
		_, err = CompilePattern(text)
	}
	return err
}

// CompilePattern may take a good part of a second, so no lock may be held.
func CompilePattern(text string) (*Pattern, error) {
	if last := lastPattern.Load(); last != nil && last.String() == text {
		return last, nil
	}
	if err := atMost("bytes in a pattern", len(text), maxPatternLength); err != nil {
		return nil, err
	}
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w; write it in RE2 syntax, which has no backreferences or lookaround", err)
	}
	pattern := &Pattern{Size: sizeOf(parsed)}
	if err := atMost("elements in a pattern, with its repetitions written out", pattern.Size, maxPatternSize); err != nil {
		return nil, err
	}
	pattern.Regexp = regexp.MustCompile(text) // It fails only where Parse does.
	lastPattern.Store(pattern)
	return pattern, nil
}

// Filter returns the keys that match, in their order. A match takes microseconds, so it uses up to half of the processors.
func (p *Pattern) Filter(keys *Keys) *Keys {
	const minShare = 128
	all := make([][]byte, 0, keys.Len())
	for _, key := range keys.All() {
		all = append(all, key)
	}
	var matching sync.WaitGroup
	for share := range slices.Chunk(all, max(minShare, 2*len(all)/runtime.GOMAXPROCS(0))) {
		matching.Go(func() {
			for i, key := range share {
				if !p.Match(key) {
					share[i] = nil
				}
			}
		})
	}
	matching.Wait()
	matches := &Keys{}
	for _, key := range all {
		if key != nil {
			matches.Append(key)
		}
	}
	return matches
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
