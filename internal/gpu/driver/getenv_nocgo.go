//go:build !cgo

package driver

import "os"

var getenv = os.Getenv
