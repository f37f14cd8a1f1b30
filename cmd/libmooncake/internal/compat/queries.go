package compat

import (
	"context"
	"encoding/json"

	"github.com/mooncake/mooncake/client"
)

// This file holds the calls that only ask the master, and move no values.

// Name returns the name of the store's segment.
func (c *Call) Name() string { return c.client.Name() }

// Ping fails if no master answers.
func (c *Call) Ping() error { return c.client.Ping(context.Background()) }

// Exists stores 1 for each key that has a value.
func (c *Call) Exists(keys []string) error {
	found, err := c.client.Exists(context.Background(), keys...)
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

// descriptor has the fields of Python's Descriptor. Mooncake knows of one
// extent per replica, so it names where the first one lies.
type descriptor struct {
	Size     int64  `json:"size"`
	Offset   int64  `json:"buffer_address"`
	Endpoint string `json:"transport_endpoint"`
}

// Describe returns a JSON list that holds each key's replicas, or null for a
// key that has none.
func (c *Call) Describe(keys []string) ([]byte, error) {
	described := make([][]descriptor, len(keys))
	for i, info := range c.stat(keys) {
		for _, replica := range info.Replicas {
			first := replica.Extents[0]
			described[i] = append(described[i], descriptor{info.Size, first.Offset, first.Segment})
		}
	}
	return json.Marshal(described)
}

// Remove removes the keys.
func (c *Call) Remove(keys []string, force bool) {
	for i, err := range c.client.RemoveBatch(context.Background(), keys, client.RemoveOptions{Force: force}) {
		if err != nil {
			c.fail(i, keys[i], err)
		}
	}
}

// RemoveAll removes the tenant's keys and returns how many those were.
func (c *Call) RemoveAll(force bool) (int64, error) {
	return c.client.RemoveAll(context.Background(), client.RemoveOptions{Force: force})
}
