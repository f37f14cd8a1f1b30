package cliflag

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/setting"
)

func TestSources(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("FLAGS_pool_size", "7k")
	for name, text := range map[string]string{
		"flags":     "\ufeff# note\r\n\r\n  --pool-size 4 KB \r\n--flagfile=inner\r\n",
		"inner":     "-noenable_it\n--label = \"a --b\"",
		"loop":      "--flagfile=loop",
		"bare":      "\npool_size=1",
		"crowded":   "--label=a --pool_size=1",
		"bad":       "\n--pool_size=big",
		"a.json":    `{"capacity": "2 KiB", "enable_it": "no", "threads": 4}`,
		"typo.yaml": "pool_sise: 1\nhelp: true\nother: {a: 1}",
		"bad.yaml":  "\ncapacity: 50%",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	dialect := Dialect{
		Ignored: []string{"threads", "label"}, IgnoredSwitches: []string{"enable_ha"},
		Gflags: true, Defines: true, File: "config", Keys: map[string]string{"capacity": "pool_size"},
		WithoutFile: func() ([]setting.Entry, error) { return []setting.Entry{{Name: "label", Value: "fallback"}}, nil },
		Refuse: func(given map[string]string) error {
			if given["enable_ha"] == "true" {
				return errors.New("refused")
			}
			return nil
		},
	}
	for line, want := range map[string]string{
		"":                                       "true 1 <fallback> []",
		"--enable_it true --v 2":                 "true 1 <fallback> []",
		"--flagfile flags":                       "false 4096 <a --b> []",
		"--pool_size=5 --flagfile=flags":         "false 4096 ",
		"--flagfile=flags --pool_size=5":         "false 5 ",
		"--config a.json":                        "false 2048 <> []",
		"-Dpool_size=3k --config a.json":         "false 3072 ",
		"--pool_size=5 -D capacity=3k":           "true 5 ",
		"--define label=a=b":                     "<a=b>",
		"--fromenv=pool_size --tryfromenv=label": "true 7168 <fallback>",
		"--nogone --undefok=gone":                "true 1 ",
		"--threads 4 --enable-ha=0":              `no meaning here" settings="[enable_ha threads]"`,
		"--config=typo.yaml":                     "[typo.yaml:1: pool_sise (did you mean pool_size?) typo.yaml:2: help typo.yaml:3: other]",

		"--enable_ha":        "refused",
		"--enable_ha=maybe":  `--enable_ha: "maybe" is neither`,
		"--thraeds=1":        "did you mean --threads?",
		"--zzz":              "unknown flag --zzz; --help",
		"--config=bad.yaml":  `bad.yaml:2: capacity: "50%" is not a size`,
		"--config=none.json": "--config: open none.json: no such file",
		"--flagfile=bad":     `bad:2: --pool_size: "big"`,
		"--flagfile=loop":    "nested 16 deep",
		"--flagfile=bare":    `bare:2: "pool_size=1" is not a flag`,
		"--flagfile=crowded": "crowded:1: something follows",
		"--fromenv=label":    "FLAGS_label is not set",
		"-Dlabel":            "write -Dkey=value",
	} {
		var got strings.Builder
		on, size, label := true, int64(1), ""
		err := dialect.Run(t.Context(), &cli.App{
			Flags: []cli.Flag{Switch("enable_it", "", &on), Size("pool_size", "", &size), Text("label", "", &label),
				Text("config", "", new(string)), Int("v", "", new(int))},
		}, strings.Fields("program "+line), func(c *cli.Context, settings Settings) error {
			fmt.Fprintf(&got, "%v %d <%s> %v", on, size, label, c.Args().Slice())
			settings.Warn(slog.New(slog.NewTextHandler(&got, nil)))
			return nil
		})
		if fmt.Fprint(&got, err); !strings.Contains(got.String(), want) {
			t.Errorf("%q gave %q, want %q", line, &got, want)
		}
	}
}
