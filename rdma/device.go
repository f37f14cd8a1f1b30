package rdma

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/transport/staging"
)

// RegisterDevice is Register for the memory of d, or for the host's if that is nil. If the
// NICs cannot reach a GPU's memory, it says so once, and transfers go through pinned host memory.
func (f *Fabric) RegisterDevice(buf []byte, d *gpu.Device) error {
	if d == nil {
		return f.Register(buf)
	}
	if r := f.registerDevice(buf, d, false); r != nil {
		return f.keepBuffer(r, f.rankForGPU(d))
	}
	return nil
}

// registerDevice returns nil if the NICs cannot reach buf.
func (f *Fabric) registerDevice(buf []byte, d *gpu.Device, remote bool) *registration {
	r, _, failures := f.registerAnyWay(buf, d, remote)
	if r == nil && !f.warnedOfStaging.Swap(true) {
		f.log.Warn("the NICs cannot reach GPU memory, so its bytes go through pinned host memory; for direct access use "+
			"NVIDIA's open kernel modules (dma-buf) or load nvidia-peermem; for AMD, use a kernel and a ROCm that export dma-bufs", "why", failures)
	}
	return r
}

// registerAnyWay registers a GPU's memory in the first way that works and names that way, or says why each failed.
func (f *Fabric) registerAnyWay(buf []byte, d *gpu.Device, remote bool) (_ *registration, name string, failures error) {
	for _, way := range f.waysToRegister(d, remote) {
		r, err := f.register(addressOf(buf), uint64(len(buf)), way.register)
		if err == nil {
			return r, way.name, nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", way.name, err))
	}
	return nil, "", failures
}

type way struct {
	name     string
	register registrar
}

// waysToRegister tries dma-buf first, since that needs no further kernel module.
func (f *Fabric) waysToRegister(d *gpu.Device, remote bool) []way {
	dmaBuf, peerMemory := way{"dma-buf", throughDMABuf(d, remote)}, way{"nvidia-peermem", byAddress(remote)}
	switch choice := f.settings.PeerMemory; {
	case choice == nil:
		return []way{dmaBuf, peerMemory}
	case *choice:
		return []way{peerMemory}
	}
	return []way{dmaBuf}
}

// throughDMABuf exports each region by itself, as whole pages, and once for all NICs: before NVIDIA's
// driver 570, every export takes its own part of the GPU's address window.
//
// Invariant: no region is longer than maxRegionSize, 2 GiB. With older mlx5
// drivers a longer dma-buf region whose base is aligned to 2^32 or more wraps at
// that power of two: transfers report success and land at the wrong offset.
// See TestLargeAlignedRangesDoNotWrap.
func throughDMABuf(d *gpu.Device, remote bool) registrar {
	return func(address, length uint64, withEach func(enrol) error) error {
		page := uint64(os.Getpagesize())
		first, end := address&^(page-1), (address+length+page-1)&^(page-1)
		fd, offset, err := d.Export(uintptr(first), uintptr(end-first))
		if err != nil {
			return err
		}
		defer unix.Close(fd) // Each NIC's region holds a reference of its own.
		return withEach(func(nic verbs.Device) (verbs.Region, error) {
			return nic.RegisterDMABuf(fd, offset+address-first, address, length, remote)
		})
	}
}

// newDeviceStagingBuffer returns memory that both the GPU and the NICs can reach.
func (f *Fabric) newDeviceStagingBuffer() (staging.Buffer, error) {
	buffer, err := gpu.NewBuffer(deviceStagingSize)
	if err != nil {
		return staging.Buffer{}, err
	}
	return f.registerStaging(staging.Buffer(buffer))
}
