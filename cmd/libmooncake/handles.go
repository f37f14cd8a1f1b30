package main

// #include "bridge.h"
import "C"

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
	"github.com/mooncake/mooncake/internal/setting/environ"
)

// A handle is a number that is never reused, not a pointer, so a call that
// races with close finds either its own store or none.
var (
	stores     sync.Map // C.mooncake_store to *compat.Store
	lastHandle atomic.Uint64
)

var host = compat.Host{
	Env:    environ.Lookup,
	Engine: sharedEngine,
	// The text is kept per thread. This sets the caller's, since an exported function
	// stays on the C thread that called it.
	Failed: func(reason string) {
		C.note_error((*C.char)(unsafe.Pointer(unsafe.StringData(reason))), C.size_t(len(reason)))
	},
}

// noStore answers for unknown handles: it fails every call as a closed store does.
var noStore = sync.OnceValue(func() *compat.Store {
	store := compat.New(host, false)
	store.Close()
	return store
})

func lookup(handle C.mooncake_store) *compat.Store {
	if store, ok := stores.Load(handle); ok {
		return store.(*compat.Store)
	}
	return noStore()
}

//export mooncakeGoCreate
func mooncakeGoCreate() C.mooncake_store { return create(false) }

//export mooncakeGoCreateStrict
func mooncakeGoCreateStrict() C.mooncake_store { return create(true) }

func create(strict bool) C.mooncake_store {
	warnOfUnread()
	handle := C.mooncake_store(lastHandle.Add(1))
	stores.Store(handle, compat.New(host, strict))
	return handle
}

//export mooncakeGoClose
func mooncakeGoClose(handle C.mooncake_store) {
	// Deleted last, so that a second close also waits for the calls in flight.
	lookup(handle).Close()
	stores.Delete(handle)
}
