package client_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/gpu/gputest"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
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

func TestTheHeadOfALargeGetIsCopiedWhileTheRestIsPlanned(t *testing.T) {
	const values, pieces, piece = 24, 1024, 16
	g, c := gputest.Install(t), holder(t, storetest.Master(t, storetest.MasterConfig(t)).Addr(), mib)
	memory, contents := g.Alloc(t, 0, values*pieces*piece)
	var stored, last []byte
	var reads []client.Read
	for i := range values {
		want(t, c.Put(t.Context(), fmt.Sprint(i), value(i, pieces*piece)), nil)
		into := slices.Collect(slices.Chunk(memory[len(stored):][:pieces*piece], piece))
		reads, stored = append(reads, client.Read{Key: fmt.Sprint(i), Slices: into}), append(stored, value(i, pieces*piece)...)
	}
	// Each end has a read that fails, and the last one waits for the head's copy.
	bad := client.Read{Key: "0", Slices: [][]byte{spoilt(t, pieces*piece, unix.PROT_NONE)}}
	reads = slices.Concat([]client.Read{bad}, reads, []client.Read{{Key: "absent"}, {Key: "1", Alloc: func(size int64) ([]byte, error) {
		proctest.Eventually(t, "a copy begins", func() error {
			if g.Counts().Starts == 0 {
				return errors.New("none has")
			}
			return nil
		})
		last = make([]byte, size)
		return last, nil
	}}})
	for i, result := range c.GetBatch(t.Context(), reads) {
		want(t, result.Err, map[int]error{0: client.ErrInvalid, values + 1: client.ErrNotFound}[i])
	}
	if !bytes.Equal(contents, stored) || !bytes.Equal(last, value(1, pieces*piece)) {
		t.Fatal("wrong bytes")
	}
}
