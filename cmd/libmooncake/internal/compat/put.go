package compat

import (
	"context"
	"math"
	"time"

	"github.com/mooncake/mooncake/client"
)

// PutOptions mirrors mooncake_put_options.
type PutOptions struct {
	Replicas          int
	HardPin, SoftPin  bool
	Replace           bool
	EndSoftPin        bool
	OwnSegment        bool
	SoftPinMillis     int64 // -1 for the master's default
	PreferredSegments []string
	Groups            []string // nil, or one per key
}

// DefaultPutOptions is what no options mean.
var DefaultPutOptions = PutOptions{Replicas: 1, SoftPinMillis: -1}

func (c *Call) clientOptions(o PutOptions, keys int) (opts client.PutOptions, err error) {
	if len(o.PreferredSegments) == 0 && (o.OwnSegment || c.store.holder != "") {
		o.PreferredSegments = []string{c.Name()}
	}
	switch {
	case o.Replicas < 1:
		return opts, Invalid("the put asks for %d replicas; ask for 1 or more", o.Replicas)
	case o.Groups != nil && len(o.Groups) != keys:
		return opts, Invalid("the put has %d group ids for %d keys; give one per key, empty for no group", len(o.Groups), keys)
	case o.SoftPinMillis < -1 || o.SoftPinMillis > math.MaxInt64/int64(time.Millisecond):
		return opts, Invalid("a soft pin cannot last %d ms; give a term within the master's max_kv_soft_pin_ttl", o.SoftPinMillis)
	case o.SoftPinMillis >= 0 && !o.SoftPin:
		return opts, Invalid("soft_pin_ttl_ms is set without a soft pin; enable the pin, or leave the term out")
	}
	return client.PutOptions{
		Replicas:          o.Replicas,
		PreferredSegments: o.PreferredSegments,
		HardPin:           o.HardPin,
		SoftPin:           o.SoftPin && o.SoftPinMillis != 0,
		SoftPinTTL:        time.Duration(max(o.SoftPinMillis, 0)) * time.Millisecond,
		Replace:           o.Replace,
		EndSoftPin:        o.EndSoftPin || o.SoftPinMillis == 0,
	}, nil
}

func (o PutOptions) group(i int) string {
	if o.Groups == nil {
		return ""
	}
	return o.Groups[i]
}

// Put stores each key's slices as its value.
func (c *Call) Put(keys []string, buffers Buffers, options PutOptions, mode Mode) error {
	opts, err := c.clientOptions(options, len(keys))
	if err != nil {
		return err
	}
	items := make([]client.Item, 0, len(keys))
	origins := make([]int, 0, len(keys)) // each item's index in keys
	memory := buffers.cursor()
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
		items = append(items, client.Item{Key: key, Slices: slices, Group: options.group(i)})
		origins = append(origins, i)
	}
	for j, err := range c.client.PutBatch(context.Background(), items, opts) {
		if err != nil {
			c.fail(origins[j], items[j].Key, err)
		}
	}
	return nil
}
