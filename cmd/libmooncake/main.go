// Libmooncake is the C shared library that include/mooncake.h describes, and
// that the Python package sits on. Build it with -buildmode=c-shared.
//
// A call passes through three layers. Its C function in entry.c turns it away in
// a forked child. The Go function of the same name in this package views its C
// arguments as Go values without copying them. Package compat, or for the
// transfer engine package transfer, gives it its meaning.
//
// The headers are the one place where a function or a structure is declared:
// generate.py writes entry.c and the Python package's declarations from them.
package main

//go:generate python3 generate.py

/*
#cgo CFLAGS: -I${SRCDIR}/../../include
extern char **environ;
*/
import "C"

import (
	"os"
	"runtime"
	"runtime/debug"
	"unsafe"

	"github.com/mooncake/mooncake/cmd/libmooncake/internal/compat"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/setting/environ"
)

// maxProcs caps the threads that run Go code. Eight ranks share a host, and by
// default each would start as many as the host has cores. Eight cores copy
// faster than any NIC.
const maxProcs = 8

// minProcs holds also where there are fewer cores. A thread that goes back to the host program keeps its
// right to run Go code, until the runtime's monitor takes that away because no other is free.
const minProcs = 4

// gcPercent makes collections rarer. The heap is a few MiB and holds no values, so
// by default it would be collected every few calls.
const gcPercent = 400

// init reads Go's own copy of the environment, which is the one that the runtime has acted on. A variable
// that the host program has set since it started has had no effect, so it must not switch these defaults off.
func init() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(max(runtime.GOMAXPROCS(0), minProcs), maxProcs))
	}
}

// warnOfUnread goes through the host program's present environment.
func warnOfUnread() {
	var entries []string
	for at := C.environ; at != nil && *at != nil; at = (**C.char)(unsafe.Add(unsafe.Pointer(at), unsafe.Sizeof(*at))) {
		entries = append(entries, C.GoString(*at))
	}
	log, _ := compat.NewLogger(environ.Lookup) // The store or the engine reports a bad level.
	setting.WarnOfUnread(log, entries)
}

func main() {}
