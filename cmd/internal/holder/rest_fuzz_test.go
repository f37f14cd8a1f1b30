package holder

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzSurrogates holds that a lone surrogate is reported just when the decoder would replace a character of a string.
func FuzzSurrogates(f *testing.F) {
	for _, text := range []string{``, `\ud83d\ude00`, `\ud83d`, `\ude00\ud83d`, `\\ud83d`, `\\\uD83D\n`, `\ud83d\\ude00`, `\ud83d\u0041`, `é\u00e9\"\ufffd`} {
		f.Add(text)
	}
	// The input's own replacement characters become others, so that any that come out are the decoder's.
	escaped := regexp.MustCompile(`(?i)(\\ufff)d`)
	f.Fuzz(func(t *testing.T, text string) {
		var decoded string
		masked := escaped.ReplaceAllString(strings.ReplaceAll(text, string(utf8.RuneError), "?"), "${1}c")
		if !utf8.ValidString(text) || json.Unmarshal([]byte(`"`+masked+`"`), &decoded) != nil {
			return
		}
		if got := hasLoneSurrogate([]byte(`"` + text + `"`)); got != strings.ContainsRune(decoded, utf8.RuneError) {
			t.Fatalf("%s is decoded as %+q, and a lone surrogate is reported: %v", masked, decoded, got)
		}
	})
}
