package integration

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

const spilledSize = 200*kib + 1

func startDiskHolder(t *testing.T, m *proctest.Master, dir string, size int64) *proctest.Holder {
	return proctest.StartHolder(t, m.Addr, size, "--enable_offload", "--ssd_offload_path="+dir)
}

// readable returns the keys that have their value. Wrong bytes, or an error that is no miss, fail the test.
func readable(t *testing.T, c *client.Client, keys []string) (found []string) {
	t.Helper()
	for _, key := range keys {
		switch got, err := c.Get(t.Context(), key); {
		case err == nil && bytes.Equal(got, valueOf(key, spilledSize)):
			found = append(found, key)
		case !errors.Is(err, client.ErrNotFound):
			t.Fatalf("get %s: not its value: %d bytes, error %v", key, len(got), err)
		}
	}
	return found
}

func onDisk(t *testing.T, c *client.Client, keys []string) (found []string) {
	for i, info := range c.Stat(t.Context(), keys...) {
		if info.Disk != "" {
			found = append(found, keys[i])
		}
	}
	return found
}

func awaitOnDisk(t *testing.T, c *client.Client, keys []string) {
	t.Helper()
	proctest.Eventually(t, "the values are on disk", func() error {
		if n := len(onDisk(t, c, keys)); n < len(keys) {
			return fmt.Errorf("%d of %d are", n, len(keys))
		}
		return nil
	})
}

func bytesOnDisk(dir string) (total int64) {
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*.values"))
	for _, file := range files {
		if info, err := os.Stat(file); err == nil {
			total += info.Size()
		}
	}
	return total
}

func TestAHolderKilledWhileItWritesKeepsWhatItHadReported(t *testing.T) {
	t.Parallel()
	const rounds, settled, burst = 3, 60, 30
	m, dir := proctest.StartMaster(t, "--default_kv_lease_ttl=1", "--offload_wait=600"), t.TempDir()
	holder, c := startDiskHolder(t, m, dir, 8*mib), connect(t, m, engine.PathSharedMemory)
	var all, kept []string
	for round := range rounds {
		keys := numberedKeys(fmt.Sprint("round", round), settled+burst)
		putAll(t, c, keys[:settled], spilledSize, client.PutOptions{})
		awaitOnDisk(t, c, keys[:settled])
		// One commit gives the disk all of the burst, and the kill comes as the first of it reaches a file.
		before := bytesOnDisk(dir)
		putAll(t, c, keys[settled:], spilledSize, client.PutOptions{})
		for end := time.Now().Add(proctest.Patience); bytesOnDisk(dir) == before; time.Sleep(100 * time.Microsecond) {
			if time.Now().After(end) {
				t.Fatal("the holder writes nothing")
			}
		}
		holder.Kill()
		all, kept = append(all, keys...), append(kept, keys[:settled]...)
		holder.Restart()
		readable(t, c, all) // while the master still knows only the dead one
		holder.AwaitReady()
		awaitOnDisk(t, c, kept)
		// A read that meets the change of holder may find it unreachable, but must lose nothing.
		for _, key := range kept {
			proctest.Eventually(t, key+" is read", func() error {
				_, err := c.Get(t.Context(), key)
				if errors.Is(err, client.ErrNotFound) && !errors.Is(err, client.ErrUnreachable) {
					t.Fatalf("%s was on disk before the kill, and is lost", key)
				} else if err != nil {
					t.Logf("get %s: %v", key, err)
				}
				return err
			})
		}
		t.Logf("%d of %d values are left", len(readable(t, c, all)), len(all))
	}
}

// smallFileSystem returns a folder on a file system of its own, which needs no rights and goes with the test.
func smallFileSystem(t *testing.T) string {
	dir := t.TempDir()
	keeper := proctest.Start(t, "unshare", "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o size=48m none "$0" && echo mounted && exec sleep infinity`, dir)
	keeper.AwaitLog("mounted\n")
	return fmt.Sprint("/proc/", keeper.Pid(), "/root", dir)
}

// takeAllSpace makes a file that takes all the space that is left.
func takeAllSpace(t *testing.T, path string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer file.Close()
	for zeros := make([]byte, mib); err == nil; {
		_, err = file.Write(zeros)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
}

// churn puts three times a holder's memory, of which the last must be there.
func churn(t *testing.T, c *client.Client, prefix string) {
	t.Helper()
	keys := numberedKeys(prefix, 60)
	for batch := range slices.Chunk(keys, 5) {
		putAll(t, c, batch, spilledSize, client.PutOptions{})
	}
	checkAll(t, c, keys[len(keys)-1:], spilledSize)
	readable(t, c, keys)
}

func TestAHolderOutlivesAFullFileSystem(t *testing.T) {
	t.Parallel()
	// With this wait, only the holder's word that its disk fails lets a put go on.
	m, dir := proctest.StartMaster(t, "--default_kv_lease_ttl=1", "--offload_wait=600"), smallFileSystem(t)
	holder, c := startDiskHolder(t, m, dir, 4*mib), connect(t, m, engine.PathSharedMemory)
	filler := filepath.Join(dir, "filler")
	putAll(t, c, []string{"early"}, spilledSize, client.PutOptions{})
	takeAllSpace(t, filler)
	churn(t, c, "full")
	holder.AwaitLog("the disk tier fails")

	holder.Kill()
	takeAllSpace(t, filler)
	holder.Restart()
	holder.AwaitReady()
	churn(t, c, "restarted")

	holder.Kill()
	must(t, os.Remove(filler))
	holder.Restart()
	holder.AwaitReady()
	churn(t, c, "freed")
	checkAll(t, c, numberedKeys("freed", 60), spilledSize)
}

func TestAHolderOutlivesAnIndexThatCannotBeWritten(t *testing.T) {
	t.Parallel()
	m := proctest.StartMaster(t, "--default_kv_lease_ttl=1", "--offload_wait=600")
	holder, c := startDiskHolder(t, m, t.TempDir(), 4*mib), connect(t, m, engine.PathSharedMemory)
	keys := numberedKeys("early", 30)
	putAll(t, c, keys, spilledSize, client.PutOptions{})
	awaitOnDisk(t, c, keys[:5])
	must(t, unix.Prlimit(holder.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil))
	churn(t, c, "limited")
	checkAll(t, c, keys[:5], spilledSize)
}
