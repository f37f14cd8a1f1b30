package compat

import (
	"context"

	"github.com/mooncake/mooncake/client"
)

// Groups names the value group of each key of a put. It is nil if no key has one.
type Groups []string

func (g Groups) of(i int) string {
	if g == nil {
		return ""
	}
	return g[i]
}

// Put stores each key's slices as its value.
func (c *Call) Put(keys []string, groups Groups, buffers Buffers, opts client.PutOptions, mode Mode) {
	items := make([]client.Item, 0, len(keys))
	origins := make([]int, 0, len(keys)) // each item's index in keys
	memory := buffers.cursor()
	defer memory.recycle()
	for i, key := range keys {
		slices, size, err := memory.next()
		if err == nil {
			err = c.store.local.admit(size, mode)
		}
		if err != nil {
			c.fail(i, key, err)
			continue
		}
		if size == 0 && mode&SkipEmpty != 0 {
			continue
		}
		items = append(items, client.Item{Key: key, Slices: slices, Group: groups.of(i)})
		origins = append(origins, i)
	}
	for j, err := range c.Client.PutBatch(context.Background(), items, opts) {
		if err != nil {
			c.fail(origins[j], items[j].Key, err)
		}
	}
}
