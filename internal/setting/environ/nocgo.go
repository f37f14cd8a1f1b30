//go:build !cgo

package environ

import "os"

// Lookup is os.LookupEnv, since a program without cgo has no other environment.
func Lookup(name string) (string, bool) { return os.LookupEnv(name) }
