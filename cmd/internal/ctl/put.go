package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
)

func (c *call) put() *cli.Command {
	options := client.PutOptions{Replicas: 1}
	return &cli.Command{
		Name:      "put",
		Usage:     "store a file or standard input",
		ArgsUsage: "KEY [FILE]",
		Flags: c.keyFlags(
			cliflag.Switch("replace", "replace the value, if the key has one", &options.Replace),
			cliflag.Int("replicas", "copies to make, as far as they fit", &options.Replicas),
			cliflag.List("preferred_segments", "segments to try first", &options.PreferredSegments),
			cliflag.Switch("hard_pin", "never evict the value", &options.HardPin),
			cliflag.Switch("soft_pin", "evict the value last", &options.SoftPin)),
		Action: c.action(1, 2, func(ctx context.Context, words []string) error {
			key, err := c.key(words[0])
			if err != nil {
				return err
			}
			bytes, err := c.input(ctx, words[1:])
			if err != nil {
				return err
			}
			return c.withStore(ctx, func(store *client.Client) error {
				if err := putOnce(ctx, store, key, bytes, options); err != nil {
					return fmt.Errorf("%s: %w", word(key), err)
				}
				return c.print(value{keyOf(key), len(bytes), nil}, func(io.Writer) {})
			})
		}),
	}
}

// input reads in the background, since an interrupt does not end a read of a terminal or a pipe.
func (c *call) input(ctx context.Context, file []string) ([]byte, error) {
	var bytes []byte
	read := make(chan error, 1)
	go func() {
		var err error
		if len(file) == 0 || file[0] == "-" {
			bytes, err = io.ReadAll(c.In)
		} else if bytes, err = os.ReadFile(file[0]); err != nil {
			err = fmt.Errorf("%w; the word after the key names a file, and without it the value is standard input", err)
		}
		read <- err
	}()
	select {
	case err := <-read:
		return bytes, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// putOnce fails where a put would succeed and keep the old value.
func putOnce(ctx context.Context, store *client.Client, key string, bytes []byte, options client.PutOptions) error {
	if !options.Replace {
		if taken, err := hasReadableValue(ctx, store, key); err != nil {
			return err
		} else if taken {
			return errors.New("the key has a value, which stays; --replace replaces it")
		}
	}
	return store.PutBatch(ctx, []client.Item{{Key: key, Slices: [][]byte{bytes}}}, options)[0]
}

// hasReadableValue leases nothing. The master may list a value whose holders do not
// answer, and starting an upload is the one call that tries them and tells.
func hasReadableValue(ctx context.Context, store *client.Client, key string) (bool, error) {
	if found, err := store.Peek(ctx, key); err != nil || !found[0] {
		return false, err
	}
	uploads, errs := store.StartUploads(ctx, []client.UploadItem{{Key: key, Size: 1}}, client.PutOptions{})
	if errors.Is(errs[0], client.ErrExists) {
		return true, nil
	}
	return false, errors.Join(errs[0], store.AbortUploads(ctx, uploads))
}
