//go:build !cgo

package verbs

// List fails: libibverbs cannot be loaded without cgo.
func (libibverbs) List() ([]string, error) { return nil, ErrNotBuilt }

// Open fails as List does.
func (libibverbs) Open(string, Options) (Device, error) { return nil, ErrNotBuilt }
