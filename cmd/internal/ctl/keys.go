package ctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/mooncake/mooncake/client"
)

type failure struct {
	jsonKey
	Error string `json:"error"`
}

// tally is the JSON for a call on many keys. Its first field is named after what was done.
func tally(done string, keys int64, failed []failure) json.RawMessage {
	return fmt.Appendf(nil, `{%q:%d,"failed":%s}`, done, keys, marshal(failed))
}

// withKeys is withStore, once it has turned the words into the keys that they stand for.
func (c *call) withKeys(ctx context.Context, words []string, use func(*client.Client) error) (err error) {
	for i := range words {
		if words[i], err = c.key(words[i]); err != nil {
			return err
		}
	}
	return c.withStore(ctx, use)
}

// forEachKey runs a call that has a result for each key, and reports for how many it was done.
func (c *call) forEachKey(ctx context.Context, done string, keys []string, run func(*client.Client) []error) error {
	return c.withKeys(ctx, keys, func(store *client.Client) error {
		failed := []failure{}
		// The last error is returned, and a miss is last only if nothing worse has happened.
		var last error
		for i, err := range run(store) {
			if err == nil {
				continue
			}
			failed = append(failed, failure{keyOf(keys[i]), err.Error()})
			if err = fmt.Errorf("%s: %w", word(keys[i]), err); last == nil || errors.Is(last, client.ErrNotFound) {
				last, err = err, last
			}
			if err != nil {
				c.note("%v", err)
			}
		}
		return errors.Join(c.print(tally(done, int64(len(keys)-len(failed)), failed), func(io.Writer) {}), last)
	})
}
