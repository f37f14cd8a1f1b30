//go:build cgo && !gpu

package gpu_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/gpu/driver"
	"github.com/mooncake/mooncake/internal/gpu/hip"
)

// The library is a test double, as ROCm 5 and ROCm 6 number their kinds of memory. A process
// keeps the first library that it finds, so each gets a process of its own.
func TestHIP(t *testing.T) {
	if strings.Contains(os.Getenv("LD_PRELOAD"), "libamdhip64") {
		useHIP(t)
		return
	}
	for _, major := range []string{"5", "6"} {
		library := filepath.Join(t.TempDir(), "libamdhip64.so."+major)
		if out, err := exec.Command("cc", "-shared", "-fPIC", "-DMAJOR="+major, "-o", library, "hip/testdata/double.c").CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		child := exec.Command(os.Args[0], "-test.run=^TestHIP$")
		child.Env = append(os.Environ(), "LD_PRELOAD="+library)
		if out, err := child.CombinedOutput(); err != nil {
			t.Errorf("ROCm %s: %v: %s", major, err, out)
		}
	}
}

func useHIP(t *testing.T) {
	runtime.LockOSThread() // The double checks what each call leaves behind on its thread.
	defer gpu.Use(noDevices{}, hip.Driver{})()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if _, err := gpu.Locate(make([]byte, 1)); err != nil || gpu.Possible() {
		t.Fatalf("a look at host memory started the runtime: %v", err)
	}
	if _, err := gpu.Open(2); err == nil || !strings.Contains(err.Error(), "invalid device ordinal") {
		t.Fatalf("a missing GPU gave %v", err)
	}
	d, err := gpu.Open(1)
	must(err)
	const size, slice = 1 << 20, 512
	memory, free, err := d.Allocate(size)
	must(err)
	defer free()
	host, err := gpu.NewBuffer(size)
	must(err)
	defer host.Free()
	if at, err := gpu.Locate(memory[77:]); err != nil || at.Device != d || !at.Holds(memory) || d.Ordinal != 1 || d.PCIAddress() != "0000:c1:00.0" {
		t.Fatalf("device memory is %+v, %v", at, err)
	}
	if at, err := gpu.Locate(host.Bytes); err != nil || at.Device != nil {
		t.Fatalf("host memory is %+v, %v", at, err)
	}

	_, _ = rand.NewChaCha8([32]byte{}).Read(host.Bytes)
	want, order := bytes.Clone(host.Bytes), rand.New(rand.NewPCG(1, 1)).Perm(size/slice)
	piece := func(i int) (uint64, []byte) { return uint64(i * slice), memory[order[i]*slice:][:slice] }
	must(d.WaitForCaller(true))
	must(d.Copy(gpu.ToDevice, host.Bytes, len(order), piece, nil))
	clear(host.Bytes)
	if must(d.Copy(gpu.ToHost, host.Bytes, len(order), piece, nil)); !bytes.Equal(host.Bytes, want) {
		t.Fatal("wrong bytes")
	}
	if d.Copy(gpu.ToHost, host.Bytes, 1, func(int) (uint64, []byte) { return 0, want }, nil) == nil {
		t.Fatal("a copy that HIP refused succeeded")
	}

	fd, offset, err := d.Export(gpu.Address(memory)+4096, 4096)
	if must(err); unix.Close(fd) != nil || offset != 8192+4096 {
		t.Fatalf("the export begins at %d of its dma-buf", offset)
	}
	if _, _, err := d.Export(gpu.Address(memory), 2*size); err == nil {
		t.Fatal("more than the allocation was exported")
	}
}

// noDevices is another vendor's driver, which is not installed.
type noDevices struct{ driver.Driver }

func (noDevices) Active() bool                    { return false }
func (noDevices) Open(int) (driver.Device, error) { return nil, os.ErrNotExist }
