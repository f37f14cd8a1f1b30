package testutil

import (
	"syscall"
	"testing"
)

// LimitDescriptors lowers the process's limit of descriptors until restore is called or the test ends. The test
// must not be parallel.
func LimitDescriptors(t testing.TB, limit uint64) (restore func()) {
	t.Helper()
	var usual syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual); err != nil {
		t.Fatal(err)
	}
	set := func(to uint64) {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: to, Max: usual.Max}); err != nil {
			t.Fatal(err)
		}
	}
	set(limit)
	restore = func() { set(usual.Cur) }
	t.Cleanup(restore)
	return restore
}
