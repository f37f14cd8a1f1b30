// Package sys has what the project needs to know of its own build and of the kernel
// that it runs on: the version, the clock for leases, the boot id, and faults of memory.
//
// It is also where the simulation takes the kernel's place (see Process and Mutex),
// and where the build tags that turn a safety rule off are read.
package sys

// Version is the release that the commands, the C library and the wheel report.
// The wheel's build reads it from this line.
const Version = "0.2.0"
