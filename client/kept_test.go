package client_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func TestAPutKeepsAReadableValueAndLeasesNothing(t *testing.T) {
	c := holder(t, startMaster(t, time.Minute), mib)
	for _, key := range []string{"read", "removed"} {
		want(t, c.Put(t.Context(), key, value(1, 100)), nil)
		want(t, c.Put(t.Context(), key, value(2, 100)), nil)
	}
	wantValue(t, c, "read", value(1, 100))
	want(t, c.Remove(t.Context(), "removed", client.RemoveOptions{}), nil)
}

// The holder's heartbeats arrive, so the master never learns that it serves nobody.
func TestPutsAndUploadsReplaceValuesBehindABrokenDataPath(t *testing.T) {
	master := startMaster(t, time.Minute)
	cutOff, proxy := proxiedHolder(t, master, mib)
	for _, key := range []string{"put", "upload"} {
		want(t, cutOff.Put(t.Context(), key, value(1, 100)), nil)
	}
	sound := holder(t, master, mib)
	proxy.Filter(func(storetest.Chunk) storetest.Verdict { return storetest.Break })

	want(t, storetest.Client(t, client.Config{Engine: forceTCP}, master).Put(t.Context(), "put", value(2, 100)), nil)
	wantValue(t, sound, "put", value(2, 100))

	c := storetest.Client(t, client.Config{Engine: forceTCP}, master)
	uploads, errs := c.StartUploads(t.Context(), []client.UploadItem{{Key: "upload", Size: 100}, {Key: "put", Size: 100}}, client.PutOptions{})
	want(t, errs[0], nil)
	want(t, errs[1], client.ErrExists)
	_, errs = storetest.Client(t, client.Config{Engine: forceTCP}, master).
		StartUploads(t.Context(), []client.UploadItem{{Key: "upload", Size: 100}}, client.PutOptions{})
	want(t, errs[0], client.ErrExists)
	write := client.UploadWrite{Upload: uploads[0], Slices: [][]byte{value(3, 100)}, Offsets: []int64{0}}
	want(t, c.WriteUploads(t.Context(), []client.UploadWrite{write})[0].Err, nil)
	want(t, c.CommitUploads(t.Context(), uploads[:1])[0], nil)
	wantValue(t, sound, "upload", value(3, 100))
}

func TestAPutReplacesAValueThatFailsItsChecksum(t *testing.T) {
	master := startMaster(t, time.Minute)
	_, proxy := proxiedHolder(t, master, mib)
	c, v := storetest.Client(t, client.Config{Engine: forceTCP, Checksum: true}, master), value(1, 1000)
	proxy.Filter(corrupting(v, false))
	want(t, c.Put(t.Context(), "k", v), nil)
	proxy.Filter(nil)
	want(t, c.Put(t.Context(), "k", v), nil)
	wantValue(t, c, "k", v)
}

// The value was corrupt before it reached the disk, so the disk's own checksums pass.
func TestAPutReplacesAValueOnDiskThatFailsItsChecksum(t *testing.T) {
	t.Parallel()
	master := diskMaster(t, nil)
	_, proxy := proxied(t, master, client.Config{SegmentSize: 2 * mib, DiskPath: t.TempDir()})
	c := storetest.Client(t, client.Config{Engine: forceTCP, Checksum: true}, master)
	proxy.Filter(corrupting(value(0, block), false))
	putBlocks(t, c, 0, 20)
	proxy.Filter(nil)
	if onDiskOnly(t, c, 20) != 0 {
		t.Fatal("the corrupt value is still in memory")
	}
	putBlocks(t, c, 0, 1)
	wantValue(t, c, "0", value(0, block))
}

func TestAPutReplacesAValueThatItsDiskHasLost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := diskHolder(t, diskMaster(t, nil), dir, 64*mib)
	putBlocks(t, c, 0, 30)
	lost := onDiskOnly(t, c, 30)
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*.values"))
	if len(files) == 0 {
		t.Fatal("the disk has no files of values")
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		want(t, err, nil)
		// Only the value's last block is damaged.
		want(t, os.WriteFile(file, bytes.ReplaceAll(data, value(lost, block)[block-16:], make([]byte, 16)), 0o600), nil)
	}
	want(t, c.Put(t.Context(), fmt.Sprint(lost), value(100, block)), nil)
	wantValue(t, c, fmt.Sprint(lost), value(100, block))
}

// The disk is back by the time of the commit, so only the upload's own start knows that it did not answer.
func TestAnUploadReplacesAValueOnADiskThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	master := diskMaster(t, nil)
	h, proxy := proxied(t, master, client.Config{SegmentSize: 2 * mib, DiskPath: t.TempDir(), DiskLimit: 64 * mib})
	putBlocks(t, h, 0, 30)
	key := fmt.Sprint(onDiskOnly(t, h, 30))
	proxy.Filter(func(chunk storetest.Chunk) storetest.Verdict {
		if through(chunk, socket.ProtoDisk) {
			return storetest.Break
		}
		return storetest.Pass
	})
	c := storetest.Client(t, client.Config{Engine: forceTCP}, master)
	uploads, err := startUpload(t, c, key, 100, client.PutOptions{})
	want(t, err, nil)
	want(t, writeAt(t, c, uploads[0], 0, value(1, 100)), nil)
	proxy.Filter(nil)
	proctest.Eventually(t, "the disk counts as up again", func() error { return c.Stat(t.Context(), key)[0].Err })
	want(t, c.CommitUploads(t.Context(), uploads)[0], nil)
	wantValue(t, c, key, value(1, 100))
}

func TestAClientThatHoldsNothingDisplacesNobody(t *testing.T) {
	master := startMaster(t, time.Minute)
	h := holder(t, master, mib)
	want(t, h.Put(t.Context(), "k", value(1, 100)), nil)
	storetest.Client(t, client.Config{Engine: engine.Config{Host: h.Name(), Bind: "127.0.0.9"}}, master)
	wantValue(t, h, "k", value(1, 100))
}

func TestHoldersThatShareAnEngineDoNotDisplaceEachOther(t *testing.T) {
	master := startMaster(t, time.Minute)
	shared, err := engine.New(engine.Config{Host: "127.0.0.1"})
	want(t, err, nil)
	t.Cleanup(func() { _ = shared.Close() })
	config := client.Config{SegmentSize: mib, SharedEngine: shared}
	want(t, storetest.Client(t, config, master).Put(t.Context(), "k", value(1, 100)), nil)
	wantValue(t, storetest.Client(t, config, master), "k", value(1, 100))
}
