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
func (c *Call) Name() string { return cmp.Or(c.store.holder, c.client.Name()) }

// Masters returns the addresses that the store joined by, with commas between.
func (c *Call) Masters() string { return strings.Join(c.store.masters, ",") }

// Ping fails if no master answers.
func (c *Call) Ping() error { return c.client.Ping(context.Background()) }

// Exists stores 1 for each key that has a value.
func (c *Call) Exists(keys []string) error {
	return c.present(c.client.Exists(context.Background(), keys...))
}

// Peek is Exists without a lease.
func (c *Call) Peek(keys []string) error {
	return c.present(c.client.Peek(context.Background(), keys...))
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
	infos := c.client.Stat(context.Background(), keys...)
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

// Remove removes the keys.
func (c *Call) Remove(keys []string, force bool) {
	c.each(keys, c.client.RemoveBatch(context.Background(), keys, client.RemoveOptions{Force: force}))
}

// RemoveAll removes the tenant's keys and returns how many those were.
func (c *Call) RemoveAll(force bool) (int64, error) {
	return c.client.RemoveAll(context.Background(), client.RemoveOptions{Force: force})
}

// RemoveMatching is RemoveAll for the keys in which the pattern finds a match.
func (c *Call) RemoveMatching(pattern string, force bool) (int64, error) {
	return c.client.RemoveMatching(context.Background(), pattern, client.RemoveOptions{Force: force})
}

// CountLeading returns how many keys have a value before the first that has none.
func (c *Call) CountLeading(keys []string) (int64, error) {
	n, err := c.client.CountLeading(context.Background(), keys...)
	return int64(n), err
}

// Keys returns the keys that start with prefix, sorted and each once.
func (c *Call) Keys(prefix string) (keys []string, err error) {
	for key, err := range c.client.Keys(context.Background(), prefix) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}
