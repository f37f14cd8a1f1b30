// Package verbs is the part of libibverbs that package rdma uses. The library is
// loaded at run time, so one build runs on hosts with and without it.
//
// Addresses are plain numbers here: the memory may be a GPU's or another host's.
package verbs

import (
	"errors"
	"net/netip"
	"time"
)

// ErrNotBuilt reports a build that cannot use RDMA on any host.
var ErrNotBuilt = errors.New("this build has no RDMA support, because libibverbs' headers or cgo were missing when " +
	"it was made; install libibverbs-dev (or rdma-core-devel) and build it again")

// Library is libibverbs, or a test's stand-in.
type Library interface {
	// List names the devices that can be opened.
	List() ([]string, error)
	Open(name string, options Options) (Device, error)
}

type libibverbs struct{}

// System is the library of this process.
var System Library = libibverbs{}

// Use replaces System, for tests. No engine may be starting.
func Use(l Library) (restore func()) {
	old := System
	System = l
	return func() { System = old }
}

// Device is an open NIC with one protection domain. It is safe for concurrent use.
type Device interface {
	Name() string
	Limits() Limits
	// Port reads the present state of a port, counted from 1.
	Port(number int) (Port, error)
	// Register pins host memory, or with nvidia-peermem a GPU's.
	// Peers can reach it only if remote is set.
	Register(address, length uint64, remote bool) (Region, error)
	// RegisterDMABuf registers length bytes of a dma-buf from offset on, for work
	// to name by address. Peers can reach them only if remote is set.
	RegisterDMABuf(fd int, offset, address, length uint64, remote bool) (Region, error)
	// NewInitiator returns a queue pair that posts up to depth requests at a time.
	NewInitiator(port, depth int) (Initiator, error)
	// NewTarget returns a queue pair that only serves its peer's requests.
	NewTarget(port int, writable bool) (QueuePair, error)
	// NextEvent waits for an event that may have changed a port, and fails once
	// the device is closed or broken.
	NextEvent() error
	// Close needs the device's regions and queue pairs closed first.
	Close()
}

// Options apply to all of a device's regions and queue pairs.
type Options struct {
	// RelaxedOrdering lets the NIC's accesses to a region pass one another on the bus. A completion
	// still comes after the data of its work.
	RelaxedOrdering   bool
	PartitionKeyIndex int
}

// The PCI ids of vendors whose NICs need a word of their own.
const (
	VendorAmazon   = 0x1d0f // EFA
	VendorPensando = 0x1dd8 // ionic
)

// Limits are a device's own.
type Limits struct {
	Vendor              uint32
	Ports               int
	RegionSize          uint64
	Regions, QueuePairs int
	Depth               int
	// ReadsOut and ReadsIn bound the reads that a queue pair has open, as their
	// initiator and as their target.
	ReadsOut, ReadsIn int
}

// Port is the state of a port.
type Port struct {
	Active     bool
	LID        uint16
	MTU        int // in bytes
	MaxMessage uint32
	GIDs       []GID
	// NeedsGlobal is set if the port refuses a path without a global route header.
	NeedsGlobal bool
	// Bonded is set if the port stands for several, of which each queue pair uses one.
	Bonded bool
	// Gbps is the link's rate, or 0 if that is unknown.
	Gbps float64
}

// GID is an address of a port.
type GID struct {
	Index int
	Value netip.Addr // 16 bytes; IPv4 is mapped
	Type  GIDType
	// Subnet is that of the interface's address, if the GID is one.
	Subnet netip.Prefix
}

// GIDType has the values of enum ibv_gid_type.
type GIDType int

// The kinds of fabric.
const (
	InfiniBand GIDType = iota
	RoCEv1
	RoCEv2
)

// Region is a registration. Work names its bytes by the addresses that were
// registered; ibv_mr.addr is never read, since for a dma-buf it is not the base.
type Region struct {
	// Key is the remote key of memory that peers can reach, and otherwise the local one.
	Key      uint32
	LocalKey uint32
	Close    func()
}

// Path is all that a queue pair needs to reach its peer.
type Path struct {
	GIDIndex          int
	Global            bool // route by GID, not by LID alone
	RemoteGID         netip.Addr
	RemoteLID         uint16
	RemoteNumber      uint32
	PSN, RemotePSN    uint32
	MTU               int
	ReadsOut, ReadsIn int
	TrafficClass      int
	ServiceLevel      int
	// AckTimeout is how long the NIC waits before each of its seven retries.
	AckTimeout time.Duration
}

// QueuePair is one end of a reliable connection. It is for one goroutine at a time.
type QueuePair interface {
	Number() uint32
	Connect(Path) error
	// Close flushes and destroys the queue pair. Once it has returned, no request
	// that went through it touches memory. It may be called again.
	Close()
}

// Work is one READ or WRITE. It matches struct mc_work.
type Work struct {
	Local, Remote               uint64
	Length, LocalKey, RemoteKey uint32
	_                           uint32
}

// MaxChain is the most work that one Post takes.
const MaxChain = 32

// Initiator is a queue pair that posts work. After any error it must be closed.
type Initiator interface {
	QueuePair
	// Post posts a chain in one call, and asks for a completion of its last request only.
	Post(chain []Work, write bool) error
	// Await returns how many chains have completed, as soon as any has or after
	// about timeout. It polls briefly, and then sleeps on the completion channel.
	Await(timeout time.Duration) (int, error)
}
