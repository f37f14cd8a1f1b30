package client_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func awaitSegments(t *testing.T, c *client.Client, key string, holders ...*client.Client) {
	t.Helper()
	var names []string
	for _, h := range holders {
		names = append(names, h.Name())
	}
	proctest.Eventually(t, "the replicas are in place", func() error {
		if got := segmentsOf(t, c, key); !slices.Equal(got, names) {
			return fmt.Errorf("%s is on %v, not %v", key, got, names)
		}
		return nil
	})
}

func TestALostReplicaIsRestored(t *testing.T) {
	master := startMaster(t, time.Minute)
	a, b, c := holder(t, master, mib), holder(t, master, mib), storetest.Client(t, client.Config{Checksum: true}, master)
	want(t, putWith(t, c, "k", value(1, mib/2), client.PutOptions{Replicas: 2}), nil)
	want(t, a.Close(), nil)
	spare := holder(t, master, mib)
	awaitSegments(t, c, "k", b, spare)
	want(t, b.Close(), nil)
	wantValue(t, c, "k", value(1, mib/2))
}

func TestDrainMovesValuesWhileTheyAreRead(t *testing.T) {
	master := startMaster(t, time.Minute)
	leaver, reader := holder(t, master, 4*mib), holder(t, master, 0)
	const n, size = 600, 4096 // more than one batch of copies
	var items []client.Item
	for i := range n {
		items = append(items, client.Item{Key: fmt.Sprint(i), Slices: [][]byte{value(i, size)}})
	}
	want(t, errors.Join(reader.PutBatch(t.Context(), items, client.PutOptions{})...), nil)
	holder(t, master, 2*mib)
	holder(t, master, 2*mib)

	drained := make(chan error, 1)
	go func() { drained <- reader.Drain(t.Context(), leaver.Name()) }()
	for i := 0; len(drained) == 0; i++ {
		wantValue(t, reader, fmt.Sprint(i%n), value(i%n, size))
	}
	want(t, <-drained, nil)
	for i := range n {
		wantValue(t, leaver, fmt.Sprint(i), value(i, size))
		if slices.Contains(segmentsOf(t, leaver, fmt.Sprint(i)), leaver.Name()) {
			t.Fatalf("key %d is still on the drained segment", i)
		}
	}
}

// corrupting flips a bit of the given value on its way to or from a holder.
func corrupting(v []byte, reply bool) func(storetest.Chunk) storetest.Verdict {
	return func(chunk storetest.Chunk) storetest.Verdict {
		if at := bytes.Index(chunk.Data, v[:16]); at >= 0 && chunk.Reply == reply && through(chunk, socket.ProtoTCP) {
			chunk.Data[at] ^= 1
		}
		return storetest.Pass
	}
}

func TestChecksumsCatchCorruptionOnTheWay(t *testing.T) {
	master := startMaster(t, time.Minute)
	faulty, proxy := proxiedHolder(t, master, mib)
	c := storetest.Client(t, client.Config{Engine: forceTCP, Checksum: true}, master)
	unchecked := storetest.Client(t, client.Config{Engine: forceTCP}, master)
	v := value(1, 1000)

	proxy.Filter(corrupting(v, false))
	want(t, unchecked.Put(t.Context(), "unchecked", v), nil)
	if got, err := c.Get(t.Context(), "unchecked"); err != nil || bytes.Equal(got, v) {
		t.Fatalf("the proxy corrupts nothing, or %v", err)
	}
	// Corrupt on the way in: an error for every reader, and then the key is free again.
	want(t, c.Put(t.Context(), "once", v), nil)
	_, err := unchecked.Get(t.Context(), "once")
	want(t, err, client.ErrChecksum)
	proctest.Eventually(t, "the corrupt value goes", func() error {
		if _, err := c.Get(t.Context(), "once"); !errors.Is(err, client.ErrNotFound) {
			return errors.New("it is there")
		}
		return nil
	})

	// Corrupt on the way out: the other replica serves. Of two reads in a batch, one starts with each.
	sound := holder(t, master, mib)
	proxy.Filter(corrupting(v, true))
	want(t, putWith(t, c, "twice", v, client.PutOptions{Replicas: 2, PreferredSegments: []string{faulty.Name()}}), nil)
	reads := []client.Read{{Key: "twice", Slices: [][]byte{make([]byte, 2000)}}, {Key: "twice", Slices: [][]byte{make([]byte, 1000)}}}
	for i, result := range c.GetBatch(t.Context(), reads) {
		if result.Err != nil || !bytes.Equal(reads[i].Slices[0][:1000], v) {
			t.Fatalf("read %d has wrong bytes, or gave %v", i, result.Err)
		}
	}
	// The replica that failed is dropped, and restored.
	awaitSegments(t, c, "twice", sound, faulty)
}
