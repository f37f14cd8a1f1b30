package compat

import (
	"context"

	"github.com/mooncake/mooncake/client"
)

// This file holds Mooncake's put sessions, which are uploads named by their keys.

var errUploading = Invalid("this store already has a put session for the key; end or revoke that one first")

// StartUploads reserves space for a value of each size.
func (c *Call) StartUploads(keys []string, groups Groups, sizes []uintptr, opts client.PutOptions) {
	var items []client.UploadItem
	var origins []int // each item's index in keys
	for i, key := range keys {
		if _, err := c.store.uploads.find(key); err == nil {
			c.fail(i, key, errUploading)
			continue
		}
		items = append(items, client.UploadItem{Key: key, Size: int64(min(sizes[i], maxAddress)), Group: groups.of(i)})
		origins = append(origins, i)
	}
	uploads, errs := c.Client.StartUploads(context.Background(), items, opts)
	var refused []*client.Upload
	for j, err := range errs {
		if err == nil {
			if err = c.store.uploads.start(items[j].Key, uploads[j]); err != nil {
				refused = append(refused, uploads[j])
			}
		}
		if err != nil {
			c.fail(origins[j], items[j].Key, err)
		}
	}
	if refused != nil {
		_ = c.Client.AbortUploads(context.Background(), refused) // Their space goes back in any case.
	}
}

// WriteUploads writes each slice at its offset, and stores how many bytes each key got.
func (c *Call) WriteUploads(keys []string, buffers Buffers, offsets []int64) {
	var writes []client.UploadWrite
	var origins []int
	memory := buffers.cursor()
	defer memory.recycle()
	for i, key := range keys {
		slices, _, err := memory.next()
		write := client.UploadWrite{Slices: slices, Offsets: offsets[memory.start:memory.end]}
		if err == nil {
			write.Upload, err = c.store.uploads.find(key)
		}
		if err != nil {
			c.fail(i, key, err)
			continue
		}
		writes, origins = append(writes, write), append(origins, i)
	}
	for j, result := range c.Client.WriteUploads(context.Background(), writes) {
		if c.results[origins[j]] = result.N; result.Err != nil {
			c.fail(origins[j], keys[origins[j]], result.Err)
		}
	}
}

// CommitUploads stores the values.
func (c *Call) CommitUploads(keys []string) error {
	c.endUploads(keys, func(uploads []*client.Upload) []error { return c.Client.CommitUploads(context.Background(), uploads) })
	return nil
}

// AbortUploads gives the values' space back.
func (c *Call) AbortUploads(keys []string) error {
	c.endUploads(keys, func(uploads []*client.Upload) []error {
		errs, err := make([]error, len(uploads)), c.Client.AbortUploads(context.Background(), uploads)
		for i := range errs {
			errs[i] = err
		}
		return errs
	})
	return nil
}

// endUploads ends each upload once, and gives its outcome to every mention of its key.
func (c *Call) endUploads(keys []string, end func([]*client.Upload) []error) {
	var uploads []*client.Upload
	place := map[string]int{}
	for _, key := range keys {
		if upload, open := c.store.uploads.end(key); open {
			place[key], uploads = len(uploads), append(uploads, upload)
		}
	}
	errs := end(uploads)
	for i, key := range keys {
		if j, open := place[key]; !open {
			c.fail(i, key, errNoSession)
		} else if errs[j] != nil {
			c.fail(i, key, errs[j])
		}
	}
}
