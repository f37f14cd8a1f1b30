package driver

// #include <stdlib.h>
import "C"

import "unsafe"

// getenv asks C, because Go misses a variable that was set after it loaded.
func getenv(name string) string {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.GoString(C.getenv(text))
}
