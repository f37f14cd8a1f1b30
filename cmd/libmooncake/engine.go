package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"errors"
	"sync"
	"unsafe"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
	"github.com/mooncake/mooncake/cmd/libmooncake/internal/transfer"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/setting/environ"
)

// engines maps handles, which come from the same counter as those of stores, to *transfer.Engine.
var engines sync.Map

// noEngine answers for unknown handles: it fails every call.
var noEngine = sync.OnceValue(func() *transfer.Engine { return transfer.New(environ.Lookup) })

func lookupEngine(handle C.mooncake_engine) *transfer.Engine {
	if e, ok := engines.Load(handle); ok {
		return e.(*transfer.Engine)
	}
	return noEngine()
}

// sharedEngine returns the engine of a handle, for a store to share. It stays the handle's to close.
func sharedEngine(handle uint64) (*engine.Engine, error) {
	if shared := lookupEngine(C.mooncake_engine(handle)).Shared(); shared != nil {
		return shared, nil
	}
	return nil, compat.Invalid("the transfer engine is not initialized, or has been closed; call initialize first and check its result")
}

//export mooncakeGoEngineOpen
func mooncakeGoEngineOpen(name, metadata, protocol, devices *C.char) C.mooncake_engine {
	warnOfUnread()
	e := transfer.New(environ.Lookup)
	if !e.Open(C.GoString(name), C.GoString(metadata), C.GoString(protocol), C.GoString(devices)) {
		return 0
	}
	handle := C.mooncake_engine(lastHandle.Add(1))
	engines.Store(handle, e)
	return handle
}

//export mooncakeGoEngineClose
func mooncakeGoEngineClose(handle C.mooncake_engine) {
	// Deleted last, so that a second close also waits for the calls in flight.
	lookupEngine(handle).Close()
	engines.Delete(handle)
}

func runEngine(handle C.mooncake_engine, name string, body func(*transfer.Engine) error) C.int {
	return C.int(lookupEngine(handle).Run(name, body))
}

//export mooncakeGoEnginePort
func mooncakeGoEnginePort(handle C.mooncake_engine) (port C.int) {
	code := runEngine(handle, "get_rpc_port", func(e *transfer.Engine) error {
		number, err := e.Port()
		port = C.int(number)
		return err
	})
	return cmp.Or(code, port)
}

//export mooncakeGoEngineRegister
func mooncakeGoEngineRegister(handle C.mooncake_engine, count C.size_t, addresses, sizes unsafe.Pointer) C.int {
	return runEngine(handle, "register_memory", func(e *transfer.Engine) error {
		starts, err := array[uintptr](addresses, uintptr(count))
		lengths, lengthsErr := array[uintptr](sizes, uintptr(count))
		if err := cmp.Or(err, lengthsErr); err != nil {
			return err
		}
		return e.Register(starts, lengths)
	})
}

//export mooncakeGoEngineUnregister
func mooncakeGoEngineUnregister(handle C.mooncake_engine, count C.size_t, addresses unsafe.Pointer) C.int {
	return runEngine(handle, "unregister_memory", func(e *transfer.Engine) error {
		starts, err := array[uintptr](addresses, uintptr(count))
		if err != nil {
			return err
		}
		return e.Unregister(starts)
	})
}

//export mooncakeGoEngineAllocate
func mooncakeGoEngineAllocate(handle C.mooncake_engine, size C.size_t) C.uintptr_t {
	var address uintptr
	runEngine(handle, "allocate_managed_buffer", func(e *transfer.Engine) (err error) {
		address, err = e.Allocate(int(size))
		return err
	})
	return C.uintptr_t(address)
}

//export mooncakeGoEngineFree
func mooncakeGoEngineFree(handle C.mooncake_engine, address C.uintptr_t) C.int {
	return runEngine(handle, "free_managed_buffer", func(e *transfer.Engine) error { return e.Free(uintptr(address)) })
}

// viewBatch copies what it needs, so a batch may outlive its call.
func viewBatch(op C.int, peer *C.char, count C.size_t, local, remote, sizes unsafe.Pointer) (b transfer.Batch, err error) {
	if op != C.MOONCAKE_ENGINE_READ && op != C.MOONCAKE_ENGINE_WRITE {
		return b, errors.New("the opcode is unknown; use that for a read or for a write")
	}
	here, hereErr := array[uintptr](local, uintptr(count))
	there, thereErr := array[uint64](remote, uintptr(count))
	lengths, lengthsErr := array[uintptr](sizes, uintptr(count))
	if err := cmp.Or(hereErr, thereErr, lengthsErr); err != nil {
		return b, err
	}
	b = transfer.Batch{Write: op == C.MOONCAKE_ENGINE_WRITE, Peer: C.GoString(peer), Pieces: make([]engine.Piece, count)}
	for i := 0; i < len(here) && err == nil; i++ {
		b.Pieces[i].Remote = there[i]
		b.Pieces[i].Local, err = compat.Memory(here[i], lengths[i])
	}
	return b, err
}

//export mooncakeGoEngineTransfer
func mooncakeGoEngineTransfer(handle C.mooncake_engine, op C.int, peer *C.char, count C.size_t, local, remote, sizes unsafe.Pointer) C.int {
	return runEngine(handle, "transfer", func(e *transfer.Engine) error {
		batch, err := viewBatch(op, peer, count, local, remote, sizes)
		if err != nil {
			return err
		}
		return e.Transfer(batch)
	})
}

//export mooncakeGoEngineSubmit
func mooncakeGoEngineSubmit(handle C.mooncake_engine, op C.int, peer *C.char, count C.size_t, local, remote, sizes unsafe.Pointer) C.uint64_t {
	var id uint64
	runEngine(handle, "transfer", func(e *transfer.Engine) error {
		batch, err := viewBatch(op, peer, count, local, remote, sizes)
		if err == nil {
			id, err = e.Submit(batch)
		}
		return err
	})
	return C.uint64_t(id)
}

//export mooncakeGoEngineResult
func mooncakeGoEngineResult(handle C.mooncake_engine, id C.uint64_t, wait C.int) C.int {
	var result int
	code := runEngine(handle, "transfer", func(e *transfer.Engine) (err error) {
		result, err = e.Result(uint64(id), wait != 0)
		return err
	})
	return cmp.Or(code, C.int(result))
}

//export mooncakeGoEngineProbe
func mooncakeGoEngineProbe(handle C.mooncake_engine, peer *C.char, firstBuffer *C.uint64_t) C.int {
	var first uint64
	code := runEngine(handle, "probe", func(e *transfer.Engine) (err error) {
		first, err = e.Probe(C.GoString(peer))
		return err
	})
	if firstBuffer != nil {
		*firstBuffer = C.uint64_t(first)
	}
	return code
}

//export mooncakeGoEngineCopy
func mooncakeGoEngineCopy(handle C.mooncake_engine, to, from C.uintptr_t, size C.size_t) C.int {
	return runEngine(handle, "copy", func(*transfer.Engine) error { return transfer.Copy(uintptr(to), uintptr(from), uintptr(size)) })
}

//export mooncakeGoEngineReject
func mooncakeGoEngineReject(handle C.mooncake_engine, name, reason *C.char) C.int {
	return C.int(lookupEngine(handle).Report(C.GoString(name), errors.New(C.GoString(reason))))
}
