package ctl

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/client"
)

// value is the JSON of get and put.
type value struct {
	jsonKey
	Size  int    `json:"size"`
	Bytes []byte `json:"value_base64,omitempty"`
}

func (c *call) get() *cli.Command {
	return &cli.Command{
		Name:      "get",
		Usage:     "write a value to a file or to standard output",
		ArgsUsage: "KEY [FILE]",
		Flags:     c.keyFlags(),
		Action: c.action(1, 2, func(ctx context.Context, words []string) error {
			key, err := c.key(words[0])
			if err != nil {
				return err
			}
			return c.withStore(ctx, func(store *client.Client) error {
				bytes, err := store.Get(ctx, key)
				if err != nil {
					return fmt.Errorf("%s: %w", word(key), err)
				}
				return c.deliver(key, bytes, words[1:])
			})
		}),
	}
}

func (c *call) deliver(key string, bytes []byte, file []string) error {
	switch {
	case len(file) > 0 && file[0] != "-":
		// Values hold users' prompts.
		if err := os.WriteFile(file[0], bytes, 0o600); err != nil {
			return err
		}
		return c.print(value{keyOf(key), len(bytes), nil}, func(io.Writer) {})
	case c.json:
		return c.print(value{keyOf(key), len(bytes), bytes}, nil)
	case len(file) == 0 && isTerminal(c.Out) && !isText(bytes):
		return fmt.Errorf("the value of %s (%s) is not text, and would garble the terminal; name a file after the key, or - to print it anyway",
			word(key), size(int64(len(bytes))))
	}
	_, err := c.Out.Write(bytes)
	return err
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}

func isText(bytes []byte) bool {
	text := strings.NewReplacer("\n", "", "\t", "").Replace(string(bytes))
	return line(text) == text
}
