//go:build gpu

package gpu

// These need a CUDA GPU; `make test-gpu` builds them.

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu/hip"
)

const mib = 1 << 20

// With hip/testdata/forward.c preloaded, the same tests go through package hip.
func TestMain(m *testing.M) {
	if strings.Contains(os.Getenv("LD_PRELOAD"), "libamdhip64") {
		Use(hip.Driver{})
	}
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func allocate(t testing.TB, size int) (*Device, []byte) {
	d, err := Open(0)
	must(t, err)
	memory, free, err := d.Allocate(size)
	must(t, err)
	t.Cleanup(free)
	return d, memory
}

func TestLocate(t *testing.T) {
	d, memory := allocate(t, 5*mib)
	pinned, err := NewBuffer(mib)
	must(t, err)
	defer pinned.Free()
	if at, err := Locate(memory[mib:][:1]); err != nil || at != (Memory{d, Address(memory), Address(memory) + 5*mib}) {
		t.Errorf("device memory is %+v, %v", at, err)
	}
	for _, host := range [][]byte{pinned.Bytes, make([]byte, mib)} {
		if at, err := Locate(host); err != nil || at.Device != nil {
			t.Errorf("host memory is %+v, %v", at, err)
		}
	}
	if _, err := os.Stat("/sys/bus/pci/devices/" + d.PCIAddress()); err != nil {
		t.Error(err)
	}
}

// Each region of 12 GiB is exported, as registering it with a NIC would.
func TestExportDMABuf(t *testing.T) {
	const region = 2 << 30
	d, memory := allocate(t, 6*region)
	for offset := uintptr(0); offset < uintptr(len(memory)); offset += region {
		fd, _, err := d.Export(Address(memory)+offset, region)
		must(t, err)
		name, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
		size, _ := unix.Seek(fd, 0, unix.SEEK_END)
		if must(t, unix.Close(fd)); !strings.Contains(name, "dmabuf") || size != region {
			t.Fatalf("got %s of %d bytes", name, size)
		}
	}
	if _, _, err := d.Export(Address(memory)+1, region); err == nil {
		t.Error("part of a page was exported")
	}
}

func scattered(memory []byte, slice int) (n int, piece func(int) (uint64, []byte)) {
	order := rand.New(rand.NewPCG(1, 1)).Perm(len(memory) / slice)
	return len(order), func(i int) (uint64, []byte) { return uint64(i * slice), memory[order[i]*slice:][:slice] }
}

// Whether a batch takes turns hangs on this count.
func TestAStreamCountsWhatItLeavesToTheCopyEngine(t *testing.T) {
	d, memory := allocate(t, mib)
	pinned, err := NewBuffer(mib)
	must(t, err)
	defer pinned.Free()
	l, err := d.takeLane()
	must(t, err)
	l.add(ToHost, Address(pinned.Bytes), memory)
	queued, err := l.current.Start(l.part)
	if must(t, errors.Join(err, l.current.Wait())); queued != mib {
		t.Fatalf("it counted %d bytes", queued)
	}
}

// The copies run while the memory is being pinned, and after.
func TestCopiesWithMemoryThatIsBeingPinned(t *testing.T) {
	const size = 8 * pinPiece
	d, memory := allocate(t, size)
	host, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	must(t, err)
	want, began := make([]byte, size), time.Now()
	pinner := NewPinner(host, func() int64 { return int64(time.Since(began).Seconds() * size) }, nil)
	for round := 0; round < 6 || time.Since(began) < 4*time.Second; round++ {
		slice := []int{33_333, 33_328, 2048}[round%3] // Only aligned ones go to the kernel.
		pieces, piece := scattered(memory, slice)
		n := pieces * slice
		_, _ = rand.NewChaCha8([32]byte{byte(round)}).Read(want)
		copy(host, want)
		must(t, d.Copy(ToDevice, host, pieces, piece, nil))
		clear(host)
		if must(t, d.Copy(ToHost, host, pieces, piece, nil)); !bytes.Equal(host[:n], want[:n]) {
			t.Fatalf("wrong bytes in round %d", round)
		}
	}
	pinner.Close()
	must(t, unix.Munmap(host))
}

// The small copy stands for those of a model's step.
func BenchmarkSmallCopyBesideALargeOne(b *testing.B) {
	d, memory := allocate(b, 2048*mib)
	pinned, err := NewBuffer(len(memory))
	must(b, err)
	defer pinned.Free()
	for name, to := range map[string]Direction{"to": ToDevice, "from": ToHost} {
		b.Run(name, func(b *testing.B) {
			pieces, piece := scattered(memory, mib)
			var waits []time.Duration
			for b.Loop() {
				large, longest := make(chan error, 1), time.Duration(0)
				go func() { large <- d.Copy(to, pinned.Bytes, pieces, piece, nil) }()
				for ; len(large) == 0; time.Sleep(5 * time.Millisecond) {
					began := time.Now()
					must(b, d.Copy(to, pinned.Bytes, 1, piece, nil))
					longest = max(longest, time.Since(began))
				}
				must(b, <-large)
				waits = append(waits, longest)
			}
			slices.Sort(waits)
			b.ReportMetric(waits[len(waits)/2].Seconds()*1e3, "ms-longest-wait")
		})
	}
}

func BenchmarkScatteredCopy(b *testing.B) {
	d, memory := allocate(b, 1024*mib)
	pinned, err := NewBuffer(len(memory))
	must(b, err)
	defer pinned.Free()
	for _, slice := range []int{4 << 10, 32 << 10, 64 << 10, 128 << 10, mib, 32 * mib} {
		for name, to := range map[string]Direction{"to": ToDevice, "from": ToHost} {
			b.Run(fmt.Sprint(name, "/", slice), func(b *testing.B) {
				pieces, piece := scattered(memory, slice)
				b.SetBytes(int64(len(memory)))
				for b.Loop() {
					must(b, d.Copy(to, pinned.Bytes, pieces, piece, nil))
				}
			})
		}
	}
}
