package doctor

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/rdma"
)

// openGPUs checks the GPUs, and returns so many bytes on each that works. The flag is the one that gave their number.
func (d *doctor) openGPUs(bytes int64, flag string) (buffers []buffer) {
	ordinals := d.GPUs
	if ordinals == nil {
		ordinals = []int{0}
	} else if len(ordinals) == 0 {
		d.on("gpu", "").skip("none was asked for")
	}
	for _, ordinal := range ordinals {
		name := fmt.Sprint("GPU ", ordinal)
		t := d.on("gpu", name)
		device, err := gpu.Open(ordinal)
		if err != nil && d.GPUs == nil && !d.has("dev/nvidia[0-9]*") && !d.has("proc/driver/nvidia/gpus/*") && !d.has("dev/kfd") {
			d.on("gpu", "").skip("this host has no NVIDIA or AMD GPU")
			continue
		} else if err != nil {
			t.fail("check nvidia-smi or rocm-smi, and CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES, and give a container the driver's libraries; "+
				"--gpus=none leaves GPUs out", "%v", err)
			continue
		}
		memory, free, err := device.Allocate(int(bytes))
		if err != nil {
			t.warn("lower "+flag+", or name a GPU with free memory in --gpus", "cannot allocate %s on %s, so it is not checked: %v",
				size(bytes), device.Name(), err)
			continue
		}
		t.ok("%s at %s", device.Name(), device.PCIAddress())
		buffers = append(buffers, buffer{name: name, bytes: memory, device: device, free: free})
		d.checkDirectAccess(name, memory, device)
	}
	return buffers
}

func (d *doctor) checkDirectAccess(name string, memory []byte, device *gpu.Device) {
	t, page := d.on("dma-buf", name), uintptr(unix.Getpagesize())
	fd, _, exportErr := device.Export(gpu.Address(memory), uintptr(len(memory))/page*page)
	if exportErr == nil {
		_ = unix.Close(fd)
	}
	if len(d.nics) == 0 {
		if exportErr != nil {
			t.skip("not needed without RDMA, and not offered: %v", exportErr)
		} else {
			t.ok("the driver exports its memory; there is no NIC to try it with")
		}
		return
	}
	fabric, err := rdma.Open(d.nics, d.Client.Engine.RDMA, d.Client.Logger)
	if err != nil {
		t.skip("the NICs cannot be opened: %v", err)
		return
	}
	defer fabric.Close()
	if way, err := fabric.WayTo(memory, device); err != nil {
		t.warn("use Linux 5.12 or later with NVIDIA's open kernel modules or a current ROCm (dma-buf), or load nvidia-peermem; unset WITH_NVIDIA_PEERMEM",
			"the NICs cannot reach its memory, so RDMA goes through host memory: %v", err)
	} else {
		t.ok("the NICs reach its memory through %s", way)
	}
}
