// Package fault turns a touch of memory that a caller named wrongly into an error.
package fault

import "fmt"

// Recover must be deferred directly, in a goroutine that has called
// debug.SetPanicOnFault. Other panics go on.
func Recover(err *error) {
	switch cause := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = fmt.Errorf("the memory at %#x is not mapped, is read-only, or is a GPU's", cause.Addr())
	default:
		panic(cause)
	}
}
