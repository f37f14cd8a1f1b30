package testutil

import (
	"os"
	"testing"
)

// TmpfsDir is t.TempDir in memory, as kept segments need it.
func TmpfsDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "mooncake-test-") //nolint:usetesting // t.TempDir may be on a disk.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
