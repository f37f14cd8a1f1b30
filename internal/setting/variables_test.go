package setting

import (
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestAVariableThatNothingReadsDrawsOneWarning(t *testing.T) {
	warnedOf.Clear()
	var out strings.Builder
	for range 2 {
		WarnOfUnread(slog.New(slog.NewTextHandler(&out, nil)), []string{"MC_AUTH_TOKN=secret", "MC_SLICE_SIZE=1", "MC_FORCE_TCP=1", "MC_UNSET=",
			"MOONCAKE_CHECK_SERVER=1", "PATH=/bin", "MOONCAKE_MASTER_SERVICE_HOST=10.0.0.1", "MOONCAKE_MASTER_PORT=tcp://10.0.0.1:1",
			"MOONCAKE_MASTER_PORT_50051_TCP_ADDR=10.0.0.1", "MOONCAKE_MASTR=a:1"})
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) != 3 || !strings.HasSuffix(lines[0], "nearest=MC_AUTH_TOKEN") || !strings.Contains(lines[1], "MC_SLICE_SIZE") ||
		!strings.HasSuffix(lines[2], "nearest=MOONCAKE_MASTER") || strings.Contains(out.String(), "secret") {
		t.Fatal(out.String())
	}
}

func TestEveryVariableThatIsReadIsListed(t *testing.T) {
	quoted, found := regexp.MustCompile(`"((MC|MOONCAKE)_[A-Z_]*[A-Z])"`), map[string]bool{}
	err := filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || slices.Contains([]string{"build", "testutil", ".git"}, entry.Name()) {
			return filepath.SkipDir
		}
		if ext := filepath.Ext(path); ext != ".go" && ext != ".c" || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		text, err := os.ReadFile(path)
		for _, match := range quoted.FindAllStringSubmatch(string(text), -1) {
			if found[match[1]] = true; !slices.Contains(ownVariables, match[1]) {
				t.Errorf("%s reads %s, which is not listed", path, match[1])
			}
		}
		return err
	})
	for _, name := range ownVariables {
		if !found[name] {
			t.Errorf("nothing reads %s (%v)", name, err)
		}
	}
}
