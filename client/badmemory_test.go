package client_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

// spoilt returns size bytes whose second half has only that protection.
func spoilt(t *testing.T, size, protection int) []byte {
	half := (size/2 + unix.Getpagesize()) / unix.Getpagesize() * unix.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 2*half, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	want(t, err, nil)
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	want(t, unix.Mprotect(memory[half:], protection), nil)
	return memory[half-size/2:][:size]
}

// wantOnlyMiddleInvalid checks the outcomes of three keys, of which the second had bad memory.
func wantOnlyMiddleInvalid(t *testing.T, errs ...error) {
	t.Helper()
	if errs[0] != nil || !errors.Is(errs[1], client.ErrInvalid) || errs[2] != nil {
		t.Fatalf("got %v; want only the second to be invalid", errs)
	}
}

func readAroundBadMemory(t *testing.T, c *client.Client, key string, wanted []byte) {
	t.Helper()
	for _, protection := range []int{unix.PROT_NONE, unix.PROT_READ} {
		bufs := [][]byte{make([]byte, len(wanted)), spoilt(t, len(wanted), protection), make([]byte, len(wanted))}
		r := c.GetBatch(t.Context(), []client.Read{{Key: key, Slices: bufs[:1]}, {Key: key, Slices: bufs[1:2]}, {Key: key, Slices: bufs[2:]}})
		wantOnlyMiddleInvalid(t, r[0].Err, r[1].Err, r[2].Err)
		if !bytes.Equal(bufs[0], wanted) || !bytes.Equal(bufs[2], wanted) {
			t.Fatal("the reads beside the bad one have wrong bytes")
		}
	}
}

func TestABadPointerFailsOnlyItsOwnKey(t *testing.T) {
	for name, config := range map[string]client.Config{
		"shared memory": {},
		"TCP":           {Engine: forceTCP},
		"TLS":           {Engine: engine.Config{Force: engine.PathTCP, Security: testutil.Locked(t).Config(t)}},
		"checksum":      {Checksum: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			masterConfig := storetest.MasterConfig(t)
			masterConfig.Security = config.Engine.Security
			master := storetest.Master(t, masterConfig).Addr()
			for range 2 {
				storetest.Client(t, client.Config{SegmentSize: 32 * mib, Engine: config.Engine}, master)
			}
			c, twice := storetest.Client(t, config, master), client.PutOptions{Replicas: 2}
			for _, size := range []int{100, mib} {
				good, key := value(size, size), func(i int) string { return fmt.Sprint(size, "/", i) }
				bufs := [][]byte{good, spoilt(t, size, unix.PROT_NONE), good}
				items := []client.Item{{Key: key(0), Slices: bufs[:1]}, {Key: key(1), Slices: bufs[1:2]}, {Key: key(2), Slices: bufs[2:]}}
				wantOnlyMiddleInvalid(t, c.PutBatch(t.Context(), items, twice)...)
				_, err := c.Get(t.Context(), key(1))
				want(t, err, client.ErrNotFound)
				readAroundBadMemory(t, c, key(2), good)

				var writes []client.UploadWrite
				for i := range bufs {
					uploads, err := startUpload(t, c, key(3+i), int64(size), twice)
					want(t, err, nil)
					writes = append(writes, client.UploadWrite{Upload: uploads[0], Slices: bufs[i : i+1], Offsets: []int64{0}})
				}
				r := c.WriteUploads(t.Context(), writes)
				wantOnlyMiddleInvalid(t, r[0].Err, r[1].Err, r[2].Err)
				errs := c.CommitUploads(t.Context(), []*client.Upload{writes[1].Upload, writes[2].Upload})
				want(t, errs[0], client.ErrTransfer)
				want(t, errs[1], nil)
				wantValue(t, c, key(5), good)
				if held := segmentsOf(t, c, key(5)); len(held) != 2 {
					t.Fatalf("the value is within reach on %v; want both holders", held)
				}
			}
		})
	}
}

func TestABadPointerInAReadFromDiskFailsOnlyItsOwnKey(t *testing.T) {
	t.Parallel()
	master := diskMaster(t, nil)
	h := diskHolder(t, master, t.TempDir(), 64*mib)
	putBlocks(t, h, 0, 30)
	i := onDiskOnly(t, h, 30)
	readAroundBadMemory(t, storetest.Client(t, client.Config{Engine: forceTCP}, master), fmt.Sprint(i), value(i, block))
}

func TestAFaultInAHoldersMemoryIsNotTheCallers(t *testing.T) {
	master := storetest.Master(t, storetest.MasterConfig(t)).Addr()
	storetest.Client(t, client.Config{SegmentSize: 8 * mib}, master)
	c, file := storetest.Client(t, client.Config{}, master), filepath.Join(t.TempDir(), "segment")
	want(t, os.WriteFile(file, make([]byte, 8*mib), 0o600), nil)
	_, err := c.Mount(t.Context(), client.MountOptions{Size: 8 * mib, File: file})
	want(t, err, nil)
	good := value(1, 4096)
	want(t, c.PutBatch(t.Context(), []client.Item{{Key: "k", Slices: [][]byte{good}}}, client.PutOptions{Replicas: 2})[0], nil)
	if held := segmentsOf(t, c, "k"); len(held) != 2 {
		t.Fatalf("the value is on %v", held)
	}
	want(t, os.Truncate(file, 0), nil)
	wantValue(t, c, "k", good)
}
