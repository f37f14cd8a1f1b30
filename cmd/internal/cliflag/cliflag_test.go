package cliflag

import (
	"fmt"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestSpellings(t *testing.T) {
	for line, want := range map[string]string{
		"":                                   "true 1024 []",
		"-pool-size 2k --noenable_it":        "false 2048 []",
		"--pool_size=3K --no-enable-it":      "false 3072 []",
		"--enable_it=no":                     "false 1024 []",
		"--enable-it false --pool_size 1":    "true 1 [false]",
		"word --enable_it=0 -- --pool_size":  "false 1024 [word --pool_size]",
		"--pool_sise=1":                      "did you mean --pool_size",
		"--pool_size":                        "--pool_size needs a value",
		"--pool_size=big":                    `pool_size: "big" is not a size`,
		"--enable_it=perhaps --pool_size=1k": `--enable_it: "perhaps" is neither`,
	} {
		var got string
		size := int64(1024)
		err := Run(t.Context(), &cli.App{
			Flags: []cli.Flag{&cli.BoolFlag{Name: "enable_it", Value: true}, Size("pool_size", "", &size)},
			Action: func(c *cli.Context) error {
				got = fmt.Sprint(c.Bool("enable_it"), size, c.Args().Slice())
				return nil
			},
		}, strings.Fields("program "+line))
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gave %q, want %q", line, got, want)
		}
	}
}
