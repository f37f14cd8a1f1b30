package main

// #include "bridge.h"
import "C"

import (
	"sync"
	"unsafe"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
	"github.com/mooncake/mooncake/internal/version"
)

// Invariant: whatever can panic runs inside Store.Run, Setup or Close, which
// turn a panic into a code. One that reached C would end the host program.

func run(handle C.mooncake_store, name string, body func(*compat.Call) error) C.int {
	return C.int(lookup(handle).Run(name, nil, body))
}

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

var cVersion = sync.OnceValue(func() *C.char { return C.CString(version.Number) })

//export mooncakeGoVersion
func mooncakeGoVersion() *C.char { return cVersion() }

//export mooncakeGoSetup
func mooncakeGoSetup(handle C.mooncake_store, settings **C.char) C.int {
	var pairs []string
	for ; settings != nil && *settings != nil; settings = (**C.char)(unsafe.Add(unsafe.Pointer(settings), unsafe.Sizeof(*settings))) {
		pairs = append(pairs, C.GoString(*settings))
	}
	return C.int(lookup(handle).Setup(pairs))
}

//export mooncakeGoName
func mooncakeGoName(handle C.mooncake_store, into *C.char, capacity C.size_t) C.int {
	var name string
	code := run(handle, "name", func(call *compat.Call) error {
		name = call.Name()
		buf, err := compat.Memory(uintptr(unsafe.Pointer(into)), uintptr(capacity))
		if len(buf) > 0 {
			buf[copy(buf[:len(buf)-1], name)] = 0
		}
		return err
	})
	if code < 0 {
		return code
	}
	return C.int(len(name))
}

//export mooncakeGoPing
func mooncakeGoPing(handle C.mooncake_store) C.int {
	return run(handle, "ping", (*compat.Call).Ping)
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
		opts, err := viewPutOptions(options)
		if err != nil {
			return err
		}
		return call.Put(keys, buffers, opts, compat.Mode(mode))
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

//export mooncakeGoSizes
func mooncakeGoSizes(handle C.mooncake_store, keys *C.mooncake_strings, results *C.int64_t) C.int {
	return runBatch(handle, "lookup", keys, results, (*compat.Call).Sizes)
}

//export mooncakeGoDescribe
func mooncakeGoDescribe(handle C.mooncake_store, keys *C.mooncake_strings, results *C.int64_t) (text *C.char) {
	runBatch(handle, "lookup", keys, results, func(call *compat.Call, keys []string) error {
		encoded, err := call.Describe(keys)
		if err == nil {
			text = C.CString(string(encoded))
		}
		return err
	})
	return text
}

//export mooncakeGoRemove
func mooncakeGoRemove(handle C.mooncake_store, keys *C.mooncake_strings, force C.int, results *C.int64_t) C.int {
	return runBatch(handle, "remove", keys, results, func(call *compat.Call, keys []string) error {
		call.Remove(keys, force != 0)
		return nil
	})
}

//export mooncakeGoRemoveAll
func mooncakeGoRemoveAll(handle C.mooncake_store, force C.int) C.int64_t {
	var removed int64
	code := run(handle, "remove", func(call *compat.Call) (err error) {
		removed, err = call.RemoveAll(force != 0)
		return err
	})
	if code < 0 {
		return C.int64_t(code)
	}
	return C.int64_t(removed)
}

//export mooncakeGoRelease
func mooncakeGoRelease(handle C.mooncake_store, size C.size_t) {
	lookup(handle).Release(int64(size))
}

//export mooncakeGoReject
func mooncakeGoReject(handle C.mooncake_store, name, reason *C.char) C.int {
	return C.int(lookup(handle).Reject(C.GoString(name), C.GoString(reason)))
}
