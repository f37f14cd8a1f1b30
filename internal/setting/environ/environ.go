// Package environ reads the environment as the C library has it. Go's own copy misses
// the changes that a host program makes after it has loaded libmooncake.
package environ

// #include <stdlib.h>
import "C"

import "unsafe"

// Lookup is like os.LookupEnv.
func Lookup(name string) (string, bool) {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	value := C.getenv(text)
	return C.GoString(value), value != nil
}
