//go:build cgo

package gpu

import (
	"github.com/mooncake/mooncake/internal/gpu/cuda"
	"github.com/mooncake/mooncake/internal/gpu/driver"
	"github.com/mooncake/mooncake/internal/gpu/hip"
)

var vendors = []driver.Driver{cuda.Driver{}, hip.Driver{}}
