package setting

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// checkValue holds that text is refused by name, or gives a value in range that reads back from its printed form.
func checkValue[T int | int64 | float64 | time.Duration](t *testing.T, text string, parse func(string) (T, error), most T) {
	t.Helper()
	value, err := parse(text)
	if err != nil {
		if !strings.Contains(err.Error(), strconv.Quote(text)) {
			t.Fatalf("the error does not quote the text: %v", err)
		}
		return
	}
	if again, err := parse(fmt.Sprint(value)); value < 0 || value > most || again != value || err != nil {
		t.Fatalf("%q gave the %T %[2]v, and that %v, %v", text, value, again, err)
	}
}

func FuzzValues(f *testing.F) {
	for _, text := range []string{
		"", "0", "4096", "1.5 GiB", ".5k", "5.", "1e9", "8388608t", "9223372036854775807", "1h 30 mins", "2562047h47m17s", "9223372036854.775",
		"90 %", "nan", "inf", "-0", "0x1p-2", "65536", "8.0", "a, b;c",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkValue(t, text, ParseSize, math.MaxInt64)
		checkValue(t, text, ParseMilliseconds, math.MaxInt64)
		checkValue(t, text, ParseInt, math.MaxInt)
		checkValue(t, text, ParsePort, math.MaxUint16)
		checkValue(t, text, ParseRatio, 1)
		if size, err := ParseSize(text); err == nil && size < 1<<62 {
			if shown, err := ParseSize(FormatSize(size)); err != nil || max(shown-size, size-shown) > size/100 {
				t.Fatalf("%d is shown as %s, which is %d, %v", size, FormatSize(size), shown, err)
			}
		}
		if items := ParseList(text); slices.Contains(items, "") || !slices.Equal(ParseList(strings.Join(items, ",")), items) {
			t.Fatalf("%q gave the list %q", text, items)
		}
	})
}

// FuzzFile holds that a file is refused by name, or gives each setting once and with its line.
func FuzzFile(f *testing.F) {
	for _, text := range []string{
		"{ // note\n\"pool-size\": \"4 GB\",\n\"peers\": [\"a:1\", 2], \"unset\": null, \"x\": {\"y\": []},\n}",
		"\ufeff# note\r\npool_size: &size 4 GB\r\npeers: [*size, '[::1]:2']\r\nunset:\r\n---\r\nother: {a: !!null b}",
		"\xff\xfe{\x00}\x00", "a: &loop [*loop]", "? [a]\n: |\n  b", "!!null [a]",
	} {
		f.Add(text)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		for _, path := range []string{filepath.Join(dir, "a.json"), filepath.Join(dir, "a.yaml")} {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			entries, err := ReadFile(path)
			if err != nil && (entries != nil || !strings.Contains(err.Error(), path)) {
				t.Fatalf("got %v with %v", entries, err)
			}
			seen := map[string]bool{}
			for _, e := range entries {
				line, _ := strconv.Atoi(strings.TrimPrefix(e.Origin, path+":"))
				if seen[e.Name] || e.Name != Name(e.Name) || line < 1 || line > len(text) || e.Err != nil && e.Value != "" {
					t.Fatalf("got %+v among %v", e, entries)
				}
				seen[e.Name] = true
			}
		}
	})
}
