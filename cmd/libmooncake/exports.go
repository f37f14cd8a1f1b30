package main

// #include "bridge.h"
import "C"

import (
	"context"
	"sync"
	"unsafe"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
	"github.com/mooncake/mooncake/internal/sys"
)

// Invariant: whatever can panic runs inside Store.Run, Setup or Close, which
// turn a panic into a code. One that reached C would end the host program.
// See TestAPanicBecomesACode.

// run returns the code of body's error. The log calls the call by name.
func run(handle C.mooncake_store, name string, body func(*compat.Call) error) C.int {
	return C.int(lookup(handle).Run(name, nil, body))
}

// runBatch is run for a call that stores a result for each key.
func runBatch(handle C.mooncake_store, name string, keys *C.mooncake_strings, results *C.int64_t,
	body func(*compat.Call, []string) error,
) C.int {
	var codes []int64
	var err error = errNull
	if keys != nil {
		codes, err = array[int64](unsafe.Pointer(results), uintptr(keys.count))
	}
	return C.int(lookup(handle).Run(name, codes, func(call *compat.Call) error {
		if err != nil {
			return err
		}
		names, err := viewStrings(keys)
		if err != nil {
			return err
		}
		return body(call, names)
	}))
}

// runCount returns body's number, or a code.
func runCount(handle C.mooncake_store, name string, body func(*compat.Call) (int64, error)) C.int64_t {
	var count int64
	code := run(handle, name, func(call *compat.Call) (err error) {
		count, err = body(call)
		return err
	})
	if code < 0 {
		return C.int64_t(code)
	}
	return C.int64_t(count)
}

// runText writes body's text as snprintf would.
func runText(handle C.mooncake_store, name string, into *C.char, capacity C.size_t, body func(*compat.Call) string) C.int {
	return C.int(runCount(handle, name, func(call *compat.Call) (int64, error) {
		text := body(call)
		buf, err := compat.Memory(uintptr(unsafe.Pointer(into)), uintptr(capacity))
		if len(buf) > 0 {
			buf[copy(buf[:len(buf)-1], text)] = 0
		}
		return int64(len(text)), err
	}))
}

var cVersion = sync.OnceValue(func() *C.char { return C.CString(sys.Version) })

//export mooncakeGoVersion
func mooncakeGoVersion() *C.char { return cVersion() }

//export mooncakeGoSetup
func mooncakeGoSetup(handle C.mooncake_store, settings **C.char) C.int {
	return setup(handle, compat.Joining, settings)
}

//export mooncakeGoSetupLocal
func mooncakeGoSetupLocal(handle C.mooncake_store, settings **C.char) C.int {
	return setup(handle, compat.Embedding, settings)
}

//export mooncakeGoSetupBeside
func mooncakeGoSetupBeside(handle C.mooncake_store, settings **C.char) C.int {
	return setup(handle, compat.Beside, settings)
}

func setup(handle C.mooncake_store, way compat.Way, settings **C.char) C.int {
	var pairs []string
	for ; settings != nil && *settings != nil; settings = (**C.char)(unsafe.Add(unsafe.Pointer(settings), unsafe.Sizeof(*settings))) {
		pairs = append(pairs, C.GoString(*settings))
	}
	return C.int(lookup(handle).Setup(way, pairs))
}

//export mooncakeGoName
func mooncakeGoName(handle C.mooncake_store, into *C.char, capacity C.size_t) C.int {
	return runText(handle, "name", into, capacity, (*compat.Call).Name)
}

//export mooncakeGoMasters
func mooncakeGoMasters(handle C.mooncake_store, into *C.char, capacity C.size_t) C.int {
	return runText(handle, "masters", into, capacity, (*compat.Call).Masters)
}

//export mooncakeGoPing
func mooncakeGoPing(handle C.mooncake_store) C.int {
	return run(handle, "ping", func(call *compat.Call) error { return call.Client.Ping(context.Background()) })
}

//export mooncakeGoRegister
func mooncakeGoRegister(handle C.mooncake_store, address C.uintptr_t, size C.size_t) C.int {
	return run(handle, "register", func(call *compat.Call) error {
		return call.Register(uintptr(address), uintptr(size))
	})
}

//export mooncakeGoUnregister
func mooncakeGoUnregister(handle C.mooncake_store, address C.uintptr_t) C.int {
	return run(handle, "unregister", func(call *compat.Call) error { return call.Unregister(uintptr(address)) })
}

//export mooncakeGoPut
func mooncakeGoPut(handle C.mooncake_store, keys *C.mooncake_strings, slices *C.mooncake_slices,
	options *C.mooncake_put_options, mode C.int, results *C.int64_t,
) C.int {
	return runBatch(handle, "put", keys, results, func(call *compat.Call, keys []string) error {
		buffers, err := viewSlices(slices, len(keys))
		if err != nil {
			return err
		}
		opts, groups, err := viewPutOptions(call, options, len(keys))
		if err != nil {
			return err
		}
		call.Put(keys, groups, buffers, opts, compat.Mode(mode))
		return nil
	})
}

//export mooncakeGoGet
func mooncakeGoGet(handle C.mooncake_store, keys *C.mooncake_strings, slices *C.mooncake_slices,
	options *C.mooncake_get_options, mode C.int, results *C.int64_t,
) C.int {
	return runBatch(handle, "get", keys, results, func(call *compat.Call, keys []string) error {
		buffers, opts, err := viewGet(slices, options, len(keys))
		if err != nil {
			return err
		}
		call.Get(keys, buffers, opts, compat.Mode(mode))
		return nil
	})
}

//export mooncakeGoGetRanges
func mooncakeGoGetRanges(handle C.mooncake_store, keys *C.mooncake_strings, first *C.mooncake_range, results *C.int64_t) C.int {
	return runBatch(handle, "get", keys, results, func(call *compat.Call, keys []string) error {
		ranges, err := array[compat.Range](unsafe.Pointer(first), uintptr(len(keys)))
		if err == nil {
			call.GetRanges(keys, ranges)
		}
		return err
	})
}

//export mooncakeGoSessionStart
func mooncakeGoSessionStart(handle C.mooncake_store, keys *C.mooncake_strings, results *C.int64_t) C.int {
	return runBatch(handle, "session start", keys, results, (*compat.Call).StartSessions)
}

//export mooncakeGoSessionEnd
func mooncakeGoSessionEnd(handle C.mooncake_store, keys *C.mooncake_strings, results *C.int64_t) C.int {
	return runBatch(handle, "session end", keys, results, (*compat.Call).EndSessions)
}

//export mooncakeGoExists
func mooncakeGoExists(handle C.mooncake_store, keys *C.mooncake_strings, results *C.int64_t) C.int {
	return runBatch(handle, "lookup", keys, results, (*compat.Call).Exists)
}

//export mooncakeGoPeek
func mooncakeGoPeek(handle C.mooncake_store, keys *C.mooncake_strings, results *C.int64_t) C.int {
	return runBatch(handle, "lookup", keys, results, (*compat.Call).Peek)
}

//export mooncakeGoSizes
func mooncakeGoSizes(handle C.mooncake_store, keys *C.mooncake_strings, results *C.int64_t) C.int {
	return runBatch(handle, "lookup", keys, results, (*compat.Call).Sizes)
}

//export mooncakeGoReplicas
func mooncakeGoReplicas(handle C.mooncake_store, keys *C.mooncake_strings, out **C.mooncake_replica, results *C.int64_t) C.int {
	return runBatch(handle, "lookup", keys, results, func(call *compat.Call, keys []string) error {
		if out == nil {
			return errNull
		}
		*out = newReplicas(call.Replicas(keys))
		return nil
	})
}

//export mooncakeGoRemove
func mooncakeGoRemove(handle C.mooncake_store, keys *C.mooncake_strings, force C.int, results *C.int64_t) C.int {
	return runBatch(handle, "remove", keys, results, func(call *compat.Call, keys []string) error {
		call.Each(keys, call.Client.RemoveBatch(context.Background(), keys, client.RemoveOptions{Force: force != 0}))
		return nil
	})
}

//export mooncakeGoRemoveAll
func mooncakeGoRemoveAll(handle C.mooncake_store, force C.int) C.int64_t {
	return runCount(handle, "remove", func(call *compat.Call) (int64, error) {
		return call.Client.RemoveAll(context.Background(), client.RemoveOptions{Force: force != 0})
	})
}

//export mooncakeGoRemoveMatching
func mooncakeGoRemoveMatching(handle C.mooncake_store, first *C.char, length C.size_t, force C.int) C.int64_t {
	return runCount(handle, "remove", func(call *compat.Call) (int64, error) {
		pattern, err := viewString(first, length)
		if err != nil {
			return 0, err
		}
		return call.Client.RemoveMatching(context.Background(), pattern, client.RemoveOptions{Force: force != 0})
	})
}

//export mooncakeGoCountLeading
func mooncakeGoCountLeading(handle C.mooncake_store, list *C.mooncake_strings) C.int64_t {
	return runCount(handle, "lookup", func(call *compat.Call) (int64, error) {
		keys, err := viewStrings(list)
		if err != nil {
			return 0, err
		}
		count, err := call.Client.CountLeading(context.Background(), keys...)
		return int64(count), err
	})
}

//export mooncakeGoKeys
func mooncakeGoKeys(handle C.mooncake_store, first *C.char, length C.size_t, out **C.mooncake_strings) C.int {
	return run(handle, "list", func(call *compat.Call) error {
		if out == nil {
			return errNull
		}
		prefix, err := viewString(first, length)
		if err != nil {
			return err
		}
		keys, err := call.Keys(prefix)
		if err == nil {
			*out = newStrings(keys)
		}
		return err
	})
}

//export mooncakeGoRelease
func mooncakeGoRelease(handle C.mooncake_store, size C.size_t) {
	lookup(handle).Release(int64(size))
}

//export mooncakeGoReject
func mooncakeGoReject(handle C.mooncake_store, name, reason *C.char) C.int {
	return C.int(lookup(handle).Reject(C.GoString(name), C.GoString(reason)))
}
