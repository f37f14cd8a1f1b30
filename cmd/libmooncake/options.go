package main

// #include "bridge.h"
import "C"

import (
	"math"
	"time"
	"unsafe"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
)

// This file checks the options of puts and gets, and turns them into Go's. They
// have passed through whole_options in bridge.h, so they are never nil, and those
// from an older header have this library's layout.

// maxMillis is the longest time that a time.Duration holds.
const maxMillis = math.MaxInt64 / int64(time.Millisecond)

var (
	errFlags = compat.Invalid("the options hold an unknown flag; use those of this library's mooncake.h")
	errSize  = compat.Invalid("the options' size field fits no header that this library knows; " +
		"start from the _INIT value, and use a library as new as the header")
)

// A flagSet holds the flags that have not been taken yet. Any that remain at the end are unknown.
type flagSet uint64

func (f *flagSet) take(flag flagSet) bool {
	set := *f&flag != 0
	*f &^= flag
	return set
}

func viewPutOptions(call *compat.Call, options *C.mooncake_put_options, keys int,
) (opts client.PutOptions, groups compat.Groups, err error) {
	if options.size != C.sizeof_mooncake_put_options {
		return opts, nil, errSize
	}
	flags, ttl := flagSet(options.flags), int64(options.soft_pin_ttl_ms)
	softPin, ownSegment := flags.take(C.MOONCAKE_SOFT_PIN), flags.take(C.MOONCAKE_OWN_SEGMENT)
	// A soft pin of 0 ms ends at once, while the client takes 0 for the master's default.
	opts = client.PutOptions{
		Replicas:     int(options.replicas),
		HardPin:      flags.take(C.MOONCAKE_HARD_PIN),
		SoftPin:      softPin && ttl != 0,
		SoftPinTTL:   time.Duration(max(ttl, 0)) * time.Millisecond,
		Replace:      flags.take(C.MOONCAKE_REPLACE),
		EndSoftPin:   flags.take(C.MOONCAKE_END_SOFT_PIN) || ttl == 0,
		Conversation: C.GoString(options.conversation),
	}
	opts.PreferredSegments, err = viewStrings(&options.preferred_segments)
	if len(opts.PreferredSegments) == 0 && (ownSegment || call.Beside()) {
		opts.PreferredSegments = []string{call.Name()}
	}
	if err == nil && options.groups != nil {
		groups, err = viewStrings(options.groups)
	}
	switch {
	case flags != 0:
		err = errFlags
	case err != nil:
	case opts.Replicas < 1:
		err = compat.Invalid("the put asks for %d replicas; ask for 1 or more", opts.Replicas)
	case groups != nil && len(groups) != keys:
		err = compat.Invalid("the put has %d group ids for %d keys; give one per key, empty for no group", len(groups), keys)
	case ttl < -1 || ttl > maxMillis:
		err = compat.Invalid("a soft pin cannot last %d ms; give a term within the master's max_kv_soft_pin_ttl", ttl)
	case ttl >= 0 && !softPin:
		err = compat.Invalid("soft_pin_ttl_ms is set without a soft pin; enable the pin, or leave the term out")
	}
	return opts, groups, err
}

func viewGet(slices *C.mooncake_slices, options *C.mooncake_get_options, keys int,
) (buffers compat.Buffers, opts compat.GetOptions, err error) {
	if options.size != C.sizeof_mooncake_get_options {
		return buffers, opts, errSize
	}
	flags := flagSet(options.flags)
	opts.InSession = flags.take(C.MOONCAKE_IN_SESSION)
	if flags != 0 {
		return buffers, opts, errFlags
	}
	if options.allocate != nil {
		opts.Allocate = func(index int, size int64) uintptr {
			return uintptr(C.call_allocator(options, C.size_t(index), C.size_t(size)))
		}
		return buffers, opts, nil
	}
	if buffers, err = viewSlices(slices, keys); err == nil && options.offsets != nil {
		opts.Offsets = unsafe.Slice((*int64)(unsafe.Pointer(options.offsets)), len(buffers.Sizes))
	}
	return buffers, opts, err
}
