//go:build !simulation

package sys

import "sync"

// Simulated returns nil: this is a real process.
func Simulated() Process { return nil }

// Masters and clients take their locks under these names, so that a simulation can put its own in their
// place. A lock stays a sync.Mutex if all clients of a process share it, or if libraries take it under locks
// of their own, as with the log's. It must then not be held across a wait.
type (
	// Mutex is sync.Mutex.
	Mutex = sync.Mutex
	// RWMutex is sync.RWMutex.
	RWMutex = sync.RWMutex
	// Once is sync.Once.
	Once = sync.Once
)
