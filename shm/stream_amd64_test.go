package shm

import (
	"bytes"
	"os"
	"testing"
)

func TestTheVendorIsTheOneThatTheKernelNames(t *testing.T) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil || isIntel() != bytes.Contains(info, []byte("GenuineIntel")) {
		t.Fatalf("isIntel gave %v, and reading the kernel's word %v", isIntel(), err)
	}
}
