package cliflag

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/setting"
)

// FuzzFlags holds that a command runs with just the values and words that were read, or not at all.
// Its arguments are a flag file and then the parts of line.
func FuzzFlags(f *testing.F) {
	f.Add("--pool-size|4 KB|-noenable_it|word|--|--label=x", "")
	f.Add("-Dcapacity=3k|--define|label=a=b|--enable_it|yes|--threads=4", "# note\r\n--label = \"a --b\"\n-enable-it")
	f.Add("--nogone|--undefok=gone|--tryfromenv=label|--label=", "--pool_size 1.5g\n--enable_ha=0")
	f.Add("--pool_sise=1|--helpshort|--version", "--label=a #b")
	path := filepath.Join(f.TempDir(), "flags")
	dialect := Dialect{Ignored: []string{"threads"}, IgnoredSwitches: []string{"enable_ha"}, Gflags: true, Defines: true,
		Keys: map[string]string{"capacity": "pool_size"}}
	f.Fuzz(func(t *testing.T, line, file string) {
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		if text, _ := setting.ReadText(path); strings.Contains(line+text, "flagfile") {
			return // It could name any file of this host.
		}
		on, size, label, runs := true, int64(1), "default", 0
		app := &cli.App{
			Writer: io.Discard, ErrWriter: io.Discard, ExitErrHandler: func(*cli.Context, error) {},
			Flags: []cli.Flag{Switch("enable_it", "", &on), Size("pool_size", "", &size), Text("label", "", &label)},
		}
		action := func(c *cli.Context, settings Settings) error {
			runs++
			r := settings.r
			want := map[string]string{"enable_it": "true", "pool_size": "1", "label": "default"}
			maps.Copy(want, r.given)
			wantSize, err := setting.ParseSize(want["pool_size"])
			if err != nil || size != wantSize || on != isTrue(want["enable_it"]) || label != want["label"] || !slices.Equal(c.Args().Slice(), r.words) {
				t.Errorf("it ran with %v, %d, %q and %q; want %q and %q", on, size, label, c.Args().Slice(), want, r.words)
			}
			return nil
		}
		args := append([]string{"program", "--flagfile=" + path}, strings.Split(line, "|")...)
		if err := dialect.Run(t.Context(), app, args, action); runs > 1 || err != nil && runs > 0 {
			t.Fatalf("it ran %d times, and gave %v", runs, err)
		}
	})
}
