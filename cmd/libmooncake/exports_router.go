package main

// #include "bridge.h"
import "C"

import (
	"context"
	"time"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
)

// This file has the calls for routers.

//export mooncakeGoQueryPrefix
func mooncakeGoQueryPrefix(handle C.mooncake_store, list *C.mooncake_strings, out **C.mooncake_host_prefix) C.int64_t {
	return runCount(handle, "lookup", func(call *compat.Call) (int64, error) {
		if out == nil {
			return 0, errNull
		}
		keys, err := viewStrings(list)
		if err != nil {
			return 0, err
		}
		blocks, hosts, err := call.Client.Prefix(context.Background(), keys...)
		if err == nil {
			*out = newHostPrefixes(hosts)
		}
		return int64(blocks), err
	})
}

//export mooncakeGoPin
func mooncakeGoPin(handle C.mooncake_store, keys *C.mooncake_strings, termMs C.int64_t, results *C.int64_t) C.int {
	return runBatch(handle, "pin", keys, results, func(call *compat.Call, keys []string) error {
		// Clamped, a term that is out of range is still refused.
		term := time.Duration(max(-1, min(int64(termMs), maxMillis))) * time.Millisecond
		call.Each(keys, call.Client.Pin(context.Background(), keys, term))
		return nil
	})
}
