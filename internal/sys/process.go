package sys

import (
	"context"
	"net"
)

// Process stands in for the operating system in a build with the tag "simulation", where a whole cluster runs
// in one program. Simulated gives the caller's. In any other build that is nil, and the compiler drops the
// code that depends on it.
type Process interface {
	Now() Time
	BootID() string
	Listen(network, address string) (net.Listener, error)
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
	// Disk gives the vfs.FS of Pebble on which a folder lies.
	Disk(dir string) any
	// Pause is called where a real thread might lose the processor, and may sleep.
	Pause()
	// Inspect is given each new segment, and a master's state after each entry.
	Inspect(part any)
	// Limit may lower one of the process's limits, which a small cluster would never reach.
	Limit(name string, usual int) int
}

// Limit returns usual, unless a simulation has lowered the limit with that name.
func Limit(name string, usual int) int {
	if p := Simulated(); p != nil {
		return p.Limit(name, usual)
	}
	return usual
}

// Listen is net.Listen for TCP.
func Listen(address string) (net.Listener, error) {
	if p := Simulated(); p != nil {
		return p.Listen("tcp", address)
	}
	return net.Listen("tcp", address)
}

// Dial connects over TCP.
func Dial(ctx context.Context, address string) (net.Conn, error) {
	if p := Simulated(); p != nil {
		return p.DialContext(ctx, "tcp", address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}
