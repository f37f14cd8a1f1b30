package setting

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// read returns a file's settings in one line, or the error.
func read(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	entries, err := ReadFile(path)
	var got []string
	for _, e := range entries {
		got = append(got, fmt.Sprint(strings.TrimPrefix(e.Origin, path+":"), " ", e.Name, "=", e.Value))
		err = cmp.Or(err, e.Err)
	}
	if err != nil {
		return err.Error()
	}
	return strings.Join(got, "; ")
}

func TestFilesReadAlikeHoweverTheyWereSaved(t *testing.T) {
	const want = "2 pool_size=4 GB; 3 on=false; 4 peers=a:1,[::1]:2; 6 big=9007199254740993"
	for name, text := range map[string]string{
		"a.JSON": "{ // note\n\t\"pool-size\": \"4 GB\",\n\"on\": false,\n\"peers\": [\"a:1\", \"[::1]:2\"],\n\"unset\": null,\n\"big\": 9007199254740993,\n}",
		"a.yml":  "# note\npool_size: 4 GB\non: \"false\" # why\npeers: [a:1, '[::1]:2']\nunset:\nbig: 9007199254740993\n---\n",
	} {
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		for _, saved := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, " ", "\u00a0"), utf16} {
			if got := read(t, name, saved); got != want {
				t.Errorf("%q gave %q", saved, got)
			}
		}
	}
}

func TestBadFilesAreRefusedWithThePlace(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"a.json", "{\n\"a\": 1\n\"b\": 2}", "a.json: it is not JSON: line 3"},
		{"a.yaml", "\n", "is empty"},
		{"a.json", "[1]", "not a table"},
		{"a.json", `{"a": {"b": 1}}`, "settings of its own"},
		{"a.json", "{\"a_b\": 1,\n\"a-b\": 2}", "lines 1 and 2"},
		{"a.yaml", "a: 1\n---\na: 2", "lines 1 and 3"},
		{"a.yaml", "a: 1\n  b: 2", "not YAML: line 2"},
		{"a.yaml", "a=1", "not a table"},
		{"a.yaml", "a: &loop [*loop]", "settings of its own"},
		{"a.yaml", strings.Repeat("#", maxFileSize+1), "no settings file"},
	} {
		if got := read(t, c.name, c.text); !strings.Contains(got, c.want) {
			t.Errorf("%.40q gave %q, want %q", c.text, got, c.want)
		}
	}
}
