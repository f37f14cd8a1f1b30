package compat

import (
	"context"
	"math"
	"time"

	"github.com/mooncake/mooncake/client"
)

// This file holds the calls that manage replicas and segments.

// ClearReplicas removes the replicas on a segment, or on all, of values that this store put.
func (c *Call) ClearReplicas(keys []string, segment string) {
	c.each(keys, c.client.ClearReplicas(context.Background(), keys, segment))
}

// StartCopy starts a task that gives each target a replica.
func (c *Call) StartCopy(key string, targets []string) (client.TaskID, error) {
	return c.client.StartCopy(context.Background(), key, targets)
}

// StartMove starts a task that moves a replica.
func (c *Call) StartMove(key, source, target string) (client.TaskID, error) {
	return c.client.StartMove(context.Background(), key, source, target)
}

// Task describes a task.
func (c *Call) Task(id client.TaskID) (client.Task, error) {
	return c.client.Task(context.Background(), id)
}

// Mount adds a segment.
func (c *Call) Mount(options client.MountOptions) (client.MountID, error) {
	return c.client.Mount(context.Background(), options)
}

// Unmount ends a segment that Mount added.
func (c *Call) Unmount(id client.MountID, graceMillis int64) error {
	if graceMillis < 0 {
		return Invalid("the grace period is %d ms; give 0 or more", graceMillis)
	}
	grace := time.Duration(min(graceMillis, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
	return c.client.Unmount(context.Background(), id, grace)
}
