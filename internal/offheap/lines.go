//go:build amd64 || arm64

package offheap

import "unsafe"

// lines starts to load n bytes, n > 0.
//
//go:noescape
func lines(p unsafe.Pointer, n uintptr)
