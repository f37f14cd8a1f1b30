package ctl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/mooncake/mooncake/internal/setting"
)

// Invariant: keys, names and messages reach the output only through word, line or
// marshal. They come from other people, and a terminal would obey their control characters.
// See TestKeysStayText.

// word returns text as one word of a table: as it is if that is safe and unambiguous, else quoted.
func word(text string) string {
	if quoted := strconv.Quote(text); text == "" || strings.Contains(text, " ") || len(quoted) != len(text)+2 {
		return quoted
	}
	return text
}

// line escapes what is not printable.
func line(text string) string {
	var escaped strings.Builder
	for len(text) > 0 {
		r, n := utf8.DecodeRuneInString(text)
		if quoted := strconv.Quote(text[:n]); strconv.IsPrint(r) && (r != utf8.RuneError || n > 1) {
			escaped.WriteString(text[:n])
		} else {
			escaped.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[n:]
	}
	return escaped.String()
}

// marshal returns one line of JSON in which every character is printable.
func marshal(value any) []byte {
	text, _ := json.Marshal(value) // It fails on none of this package's types.
	var escaped bytes.Buffer
	for _, r := range string(text) {
		if strconv.IsPrint(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.Bytes()
}

// jsonKey names a key in JSON, whose strings cannot hold what is not UTF-8.
type jsonKey struct {
	Key    string `json:"key,omitempty"`
	Base64 []byte `json:"key_base64,omitempty"`
}

func keyOf(key string) jsonKey {
	if utf8.ValidString(key) {
		return jsonKey{Key: key}
	}
	return jsonKey{Base64: []byte(key)}
}

// note writes a line to standard error.
func (c *call) note(format string, args ...any) {
	fmt.Fprintf(c.Err, "%s: %s\n", name, line(strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; ")))
}

// print writes value under --json, and else what forPeople writes, with tabs between columns.
func (c *call) print(value any, forPeople func(w io.Writer)) error {
	if c.json {
		_, err := c.Out.Write(append(marshal(value), '\n'))
		return err
	}
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	forPeople(table)
	_ = table.Flush() // A buffer takes everything.
	_, err := text.WriteTo(c.Out)
	return err
}

func size[T int64 | uint64](bytes T) string { return setting.FormatSize(int64(bytes)) }

func percent(part, whole uint64) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole))
}
