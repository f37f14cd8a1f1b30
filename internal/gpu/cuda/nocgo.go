//go:build !cgo

package cuda

import (
	"errors"

	"github.com/mooncake/mooncake/internal/gpu/driver"
)

// Driver finds no device memory, which a program without cgo cannot have.
type Driver struct{}

// Active implements driver.Driver.
func (Driver) Active() bool { return false }

// Locate implements driver.Driver.
func (Driver) Locate(uintptr) (driver.Allocation, bool) { return driver.Allocation{}, false }

// Open implements driver.Driver.
func (Driver) Open(int) (driver.Device, error) {
	return nil, errors.New("this build has no GPU support; build it with cgo")
}
