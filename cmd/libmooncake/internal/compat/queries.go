package compat

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/mooncake/mooncake/client"
)

// This file holds the calls that only ask the master, and move no values.

// Name returns the name of the store's segment, or of the one that it is beside.
func (c *Call) Name() string { return cmp.Or(c.store.holder, c.Client.Name()) }

// Beside reports whether the store was set up beside a mooncake_client.
func (c *Call) Beside() bool { return c.store.holder != "" }

// Masters returns the addresses that the store joined by, with commas between.
func (c *Call) Masters() string { return strings.Join(c.store.masters, ",") }

// Exists stores 1 for each key that has a value.
func (c *Call) Exists(keys []string) error {
	return c.present(c.Client.Exists(context.Background(), keys...))
}

// Peek is Exists without a lease.
func (c *Call) Peek(keys []string) error {
	return c.present(c.Client.Peek(context.Background(), keys...))
}

func (c *Call) present(found []bool, err error) error {
	for i, ok := range found {
		if ok {
			c.results[i] = 1
		}
	}
	return err
}

func (c *Call) stat(keys []string) []client.Info {
	infos := c.Client.Stat(context.Background(), keys...)
	for i, info := range infos {
		if c.results[i] = info.Size; info.Err != nil {
			c.fail(i, keys[i], info.Err)
		}
	}
	return infos
}

// Sizes stores the size of each key's value.
func (c *Call) Sizes(keys []string) error {
	c.stat(keys)
	return nil
}

// Replica mirrors mooncake_replica. Mooncake knows of one extent per replica,
// so it names where the first one lies. A copy on disk has the offset -1.
type Replica struct {
	Size, Offset int64
	Segment      string
}

// Replicas stores how many replicas each key has, and returns them key after key.
func (c *Call) Replicas(keys []string) (replicas []Replica) {
	for i, info := range c.stat(keys) {
		if info.Err == nil {
			c.results[i] = int64(len(info.Replicas))
		}
		for _, replica := range info.Replicas {
			first := replica.Extents[0]
			replicas = append(replicas, Replica{info.Size, first.Offset, first.Segment})
		}
		if info.Disk != "" {
			replicas = append(replicas, Replica{info.Size, -1, info.Disk})
			c.results[i]++
		}
	}
	return replicas
}

// Keys returns the keys that start with prefix, sorted and each once.
func (c *Call) Keys(prefix string) (keys []string, err error) {
	for key, err := range c.Client.Keys(context.Background(), prefix) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}
