//go:build !cgo

package gpu

import "github.com/mooncake/mooncake/internal/gpu/driver"

// A program without cgo cannot have device memory.
var vendors []driver.Driver
