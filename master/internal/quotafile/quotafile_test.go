package quotafile

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const clean = "version: 1\ntenants:\n  - name: default\n    quota: 1GB\n  - name: 007\n    quota: 512\n"

func read(t *testing.T, text string) (map[string]uint64, error) {
	path := filepath.Join(t.TempDir(), "quotas.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for _, text := range []string{clean, "\ufeff" + windows, utf16, "---\n" + clean + "---\n# the end",
		strings.ReplaceAll(clean, " ", "\u00a0"),
		"Tenants:\n\t- Name: 'default'  \n\t  Quota: 1.0 gib # ours\n\t- {quota: \"512 B\", name: \"007\"}\nVersion: \"1\"",
		`{"version": 1.0, "tenants": [{"name": "default", "quota": "1024MB"}, {"name": "007", "quota": 512},]}`,
	} {
		if got, err := read(t, text); err != nil || !maps.Equal(got, map[string]uint64{"": 1 << 30, "007": 512}) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
}

func TestABadFileIsRefusedWithLineAndCause(t *testing.T) {
	for edit, want := range map[[2]string]string{
		{clean, " \n"}:                    "it is empty",
		{"version: 1", "version: 2"}:      `line 1: the version is "2"`,
		{"version: 1\n", ""}:              "line 1: `version` is missing",
		{"1GB", "lots"}:                   `line 4: "lots" is not a size`,
		{"1GB", "-1"}:                     `line 4: "-1" is not a size`,
		{"512", "0"}:                      "line 6: the quota is 0",
		{"512", "99999999TB"}:             "line 6: \"99999999TB\" is too large",
		{"007", "default"}:                `line 5: "default" is also in line 3`,
		{"007", "_x"}:                     `line 5: "_x" is not a tenant's name`,
		{"007", `"a\nb"`}:                 `line 5: "a\nb" is not a tenant's name`,
		{"007", ""}:                       `line 5: "" is not a tenant's name`,
		{"quota: 512", "qouta: 512"}:      `line 6: "qouta" has no meaning here`,
		{"    quota: 512\n", ""}:          "line 5: `quota` is missing",
		{"  - name: 007", "    name: 07"}: "line 5: `name` is also in line 3",
		{"name: 007", "name: a: b"}:       "it is not YAML: line 5",
		{clean, clean + "---\n" + clean}:  "line 8: a second document",
		{clean, "version: 1\ntenants: a"}: "line 2: `tenants` is no list",
	} {
		if got, err := read(t, strings.Replace(clean, edit[0], edit[1], 1)); err == nil || !strings.Contains(err.Error(), "quotas.yaml: "+want) {
			t.Errorf("%q gives %v, %v; want %q", edit, got, err, want)
		}
	}
}
