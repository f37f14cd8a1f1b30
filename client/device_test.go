package client_test

import (
	"bytes"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

// It replaces the process's GPU driver, so it does not run in parallel.
func TestValuesInDeviceMemory(t *testing.T) {
	const size = 5 * mib
	g := gputest.Install(t)
	master := storetest.Master(t, storetest.MasterConfig(t)).Addr()
	c := storetest.Client(t, client.Config{SegmentSize: 16 * mib, Checksum: true}, master)
	memory, contents := g.Alloc(t, 0, size)
	v := value(1, size)
	copy(contents, v)

	// The checksum is of the bytes in order, wherever each slice is.
	item := client.Item{Key: "k", Slices: [][]byte{memory[:100], v[100:200], memory[200:]}}
	want(t, c.PutBatch(t.Context(), []client.Item{item}, client.PutOptions{})[0], nil)
	wantValue(t, c, "k", v)
	clear(contents)
	if _, err := c.GetInto(t.Context(), "k", memory); err != nil || !bytes.Equal(contents, v) {
		t.Fatalf("wrong bytes, or %v", err)
	}

	// A failure of the GPU is not held against the holder.
	g.FailCopies(true)
	_, err := c.GetInto(t.Context(), "k", memory)
	want(t, err, client.ErrTransfer)
	want(t, c.Put(t.Context(), "other", memory), client.ErrTransfer)
	wantValue(t, c, "k", v)
}
