package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

const mib = 1 << 20

var (
	value    = storetest.Value
	forceTCP = engine.Config{Force: engine.PathTCP}
)

// startMaster returns the address of a master with the given lease.
func startMaster(t *testing.T, lease time.Duration) string {
	t.Parallel()
	config := storetest.MasterConfig(t)
	config.LeaseTTL = lease
	return storetest.Master(t, config).Addr()
}

func holder(t *testing.T, master string, size int64) *client.Client {
	return storetest.Client(t, client.Config{SegmentSize: size}, master)
}

func want(t *testing.T, got, wanted error) {
	t.Helper()
	if !errors.Is(got, wanted) {
		t.Fatalf("got %v, want %v", got, wanted)
	}
}

func wantValue(t *testing.T, c *client.Client, key string, wanted []byte) {
	t.Helper()
	if got, err := c.Get(t.Context(), key); err != nil || !bytes.Equal(got, wanted) {
		t.Fatalf("%s has %d bytes that are not the %d put, or gave %v", key, len(got), len(wanted), err)
	}
}

func putWith(t *testing.T, c *client.Client, key string, v []byte, options client.PutOptions) error {
	return c.PutBatch(t.Context(), []client.Item{{Key: key, Slices: [][]byte{v}}}, options)[0]
}

func segmentsOf(t *testing.T, c *client.Client, key string) (names []string) {
	t.Helper()
	info := c.Stat(t.Context(), key)[0]
	want(t, info.Err, nil)
	for _, replica := range info.Replicas {
		names = append(names, replica.Extents[0].Segment)
	}
	return names
}

func TestAValueAcrossSegmentsReadsWholeAndInRanges(t *testing.T) {
	master := startMaster(t, time.Minute)
	c := holder(t, master, mib)
	holder(t, master, mib)
	holder(t, master, mib)
	v := value(1, 5*mib/2)
	want(t, c.PutBatch(t.Context(), []client.Item{{Key: "k", Slices: [][]byte{v[:7], nil, v[7 : mib+1], v[mib+1:]}}}, client.PutOptions{})[0], nil)

	for _, reader := range []*client.Client{c, storetest.Client(t, client.Config{Engine: forceTCP}, master)} {
		wantValue(t, reader, "k", v)
		read := client.Read{Key: "k", Offsets: []int64{2*mib - 5, 0, int64(len(v)) - 1, int64(len(v))},
			Slices: [][]byte{make([]byte, 10), make([]byte, mib+3), make([]byte, 1), nil}}
		if result := reader.GetBatch(t.Context(), []client.Read{read})[0]; result != (client.Result{N: mib + 14}) {
			t.Fatalf("got %+v", result)
		}
		for i, got := range read.Slices {
			if !bytes.Equal(got, v[read.Offsets[i]:][:len(got)]) {
				t.Errorf("range %d has wrong bytes", i)
			}
		}
	}
}

func TestBadInputIsRefusedEntryByEntry(t *testing.T) {
	c := holder(t, startMaster(t, time.Minute), mib)
	want(t, c.Put(t.Context(), "k", value(1, 10)), nil)
	one := [][]byte{make([]byte, 1)}
	for i, result := range c.GetBatch(t.Context(), []client.Read{
		{Key: "k", Slices: one, Offsets: []int64{10}},
		{Key: "k", Slices: one, Offsets: []int64{-1}},
		{Key: "k", Slices: one, Offsets: []int64{0, 1}},
		{Key: "k", Slices: one, Alloc: func(int64) ([]byte, error) { return nil, nil }},
	}) {
		if !errors.Is(result.Err, client.ErrInvalid) {
			t.Errorf("read %d gave %+v", i, result)
		}
	}
	for _, options := range []client.PutOptions{{Replicas: -1}, {Replicas: 17}, {SoftPinTTL: time.Second}, {SoftPin: true, SoftPinTTL: 8 * 24 * time.Hour}} {
		want(t, putWith(t, c, "new", one[0], options), client.ErrInvalid)
	}
	want(t, c.Put(t.Context(), strings.Repeat("k", 4097), one[0]), client.ErrInvalid)
	want(t, c.Put(t.Context(), "empty", nil), client.ErrInvalid)
	if present, err := c.Exists(t.Context(), "", "k", "new"); err != nil || !slices.Equal(present, []bool{false, true, false}) {
		t.Errorf("got %v, %v", present, err)
	}
	// The refused put's space is not lost.
	want(t, c.Put(t.Context(), "rest", value(2, mib-10)), nil)
}

func TestBadSettingsAreRefused(t *testing.T) {
	t.Parallel()
	for _, config := range []client.Config{{Masters: []string{"etcd://127.0.0.1:1"}}, {Masters: []string{"nowhere"}}, {SegmentSize: 4096}, {Timeout: -1}} {
		_, err := client.Open(t.Context(), config)
		want(t, err, client.ErrInvalid)
	}
	_, err := client.Open(t.Context(), client.Config{Masters: []string{fmt.Sprint("127.0.0.1:", proctest.Port(t))}, Timeout: 50 * time.Millisecond})
	want(t, err, client.ErrUnavailable)
}

func TestAWildcardHostAdvertisesTheWayToTheMaster(t *testing.T) {
	c := storetest.Client(t, client.Config{Engine: engine.Config{Host: "0.0.0.0:0", Bind: "127.0.0.1"}}, startMaster(t, 0))
	if host, _, _ := net.SplitHostPort(c.Name()); host != "127.0.0.1" {
		t.Fatalf("the name is %s", c.Name())
	}
}

func TestBatchesPastTheLimitAreSplit(t *testing.T) {
	c := holder(t, startMaster(t, time.Minute), mib)
	const n = 9000
	items, keys := make([]client.Item, n), make([]string, n)
	for i := range items {
		keys[i] = fmt.Sprint(i)
		items[i] = client.Item{Key: keys[i], Slices: [][]byte{[]byte(keys[i])}}
	}
	want(t, errors.Join(c.PutBatch(t.Context(), items, client.PutOptions{})...), nil)
	if present, err := c.Exists(t.Context(), keys...); err != nil || slices.Contains(present, false) {
		t.Fatalf("a key is missing, or %v", err)
	}
	wantValue(t, c, "8999", []byte("8999"))
	if removed, err := c.RemoveAll(t.Context(), client.RemoveOptions{Force: true}); removed != n || err != nil {
		t.Fatalf("removed %d, %v", removed, err)
	}
}

func TestABatchLargerThanThePoolIsStored(t *testing.T) {
	c := holder(t, startMaster(t, 0), mib)
	var items []client.Item
	for i := range 10 {
		items = append(items, client.Item{Key: fmt.Sprint(i), Slices: [][]byte{value(i, mib/4)}})
	}
	want(t, errors.Join(c.PutBatch(t.Context(), items, client.PutOptions{})...), nil)
	wantValue(t, c, "9", value(9, mib/4))
}

func TestLeasesAndPinsHoldSpace(t *testing.T) {
	c := holder(t, startMaster(t, time.Hour), mib)
	want(t, putWith(t, c, "pinned", value(1, mib/2), client.PutOptions{HardPin: true}), nil)
	want(t, c.Put(t.Context(), "leased", value(2, mib/2)), nil)
	version := c.Stat(t.Context(), "leased")[0].Version
	want(t, c.Put(t.Context(), "more", value(3, 1)), client.ErrNoSpace)
	want(t, c.Remove(t.Context(), "leased", client.RemoveOptions{}), client.ErrLeased)
	errs := c.RemoveBatch(t.Context(), []string{"leased", "leased"}, client.RemoveOptions{Force: true})
	want(t, errs[0], nil)
	want(t, errs[1], client.ErrNotFound)

	want(t, c.Put(t.Context(), "leased", value(4, mib/2)), nil)
	read := client.Read{Key: "leased", Version: version, Slices: [][]byte{make([]byte, mib)}}
	want(t, c.GetBatch(t.Context(), []client.Read{read})[0].Err, client.ErrReadExpired)
}

func TestReplicasOutliveAHolder(t *testing.T) {
	master := startMaster(t, time.Minute)
	a, b, c := holder(t, master, mib), holder(t, master, mib), holder(t, master, 0)
	want(t, putWith(t, c, "twice", value(1, 100), client.PutOptions{Replicas: 3, PreferredSegments: []string{b.Name()}}), nil)
	want(t, putWith(t, c, "once", value(2, 100), client.PutOptions{PreferredSegments: []string{"unknown", a.Name()}}), nil)
	if got := segmentsOf(t, c, "twice"); !slices.Equal(got, []string{b.Name(), a.Name()}) {
		t.Fatalf("the replicas are on %v", got)
	}
	want(t, a.Close(), nil)
	wantValue(t, c, "twice", value(1, 100))
	_, err := c.Get(t.Context(), "once")
	want(t, err, client.ErrNotFound)
}

func TestTenantsHaveTheirOwnKeys(t *testing.T) {
	master := startMaster(t, time.Minute)
	plain := holder(t, master, mib)
	named, other := storetest.Client(t, client.Config{Tenant: "default"}, master), storetest.Client(t, client.Config{Tenant: "other"}, master)
	want(t, errors.Join(plain.Put(t.Context(), "k", value(1, 9)), other.Put(t.Context(), "k", value(2, 9))), nil)
	wantValue(t, named, "k", value(1, 9))
	wantValue(t, other, "k", value(2, 9))
}

func TestConcurrentChurnNeverGivesWrongBytes(t *testing.T) {
	master := startMaster(t, time.Millisecond)
	clients := []*client.Client{holder(t, master, mib), holder(t, master, mib), storetest.Client(t, client.Config{Engine: forceTCP}, master)}
	sizeOf := func(key int) int { return 4096 << (key % 6) }
	var workers sync.WaitGroup
	var hits [12]int
	for w := range hits {
		workers.Go(func() {
			c := clients[w%len(clients)]
			for i := range 150 {
				key := (i*7 + w) % 101
				if err := c.Put(t.Context(), fmt.Sprint(key), value(key, sizeOf(key))); err != nil {
					t.Error(err)
				}
				got, err := c.Get(t.Context(), fmt.Sprint(key))
				switch {
				case err == nil && bytes.Equal(got, value(key, sizeOf(key))):
					hits[w]++
				case !errors.Is(err, client.ErrNotFound) && !errors.Is(err, client.ErrReadExpired):
					t.Errorf("key %d gave wrong bytes, or %v", key, err)
				}
				if i%10 == 0 {
					_ = c.Remove(t.Context(), fmt.Sprint(key), client.RemoveOptions{Force: true})
				}
			}
		})
	}
	workers.Wait()
	if slices.Contains(hits[:], 0) {
		t.Errorf("hits per worker: %v", hits)
	}
}

func TestCallsEndWithTheirContextAndWithClose(t *testing.T) {
	c := holder(t, startMaster(t, time.Minute), mib)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	want(t, c.Put(cancelled, "k", value(1, 1)), context.Canceled)

	var callers sync.WaitGroup
	for w := range 4 {
		callers.Go(func() {
			for i := 0; ; i++ {
				if err := c.Put(t.Context(), fmt.Sprint(w, i), value(i, 4096)); errors.Is(err, client.ErrClosed) {
					return
				}
			}
		})
	}
	want(t, c.Ping(t.Context()), nil)
	want(t, errors.Join(c.Close(), c.Close()), nil)
	callers.Wait()
	want(t, c.Register(make([]byte, 1)), client.ErrClosed)
}
