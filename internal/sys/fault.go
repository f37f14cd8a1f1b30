package sys

import (
	"fmt"
	"runtime/debug"
	"syscall"
)

// CatchFault runs use, and returns EFAULT, as the kernel would, if that touches memory which it may not.
func CatchFault(use func()) (err error) {
	defer func() {
		if err != nil {
			err = syscall.EFAULT
		}
	}()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer RecoverFault(&err)
	use()
	return nil
}

// RecoverFault turns a touch of memory that a caller named wrongly into an error.
// It must be deferred directly, in a goroutine that has called
// debug.SetPanicOnFault. Other panics go on.
func RecoverFault(err *error) {
	switch cause := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = fmt.Errorf("the memory at %#x is not mapped, is read-only, or is a GPU's", cause.Addr())
	default:
		panic(cause)
	}
}
