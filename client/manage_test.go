package client_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func keysOf(t *testing.T, c *client.Client, prefix string) (keys []string) {
	t.Helper()
	for key, err := range c.Keys(t.Context(), prefix) {
		want(t, err, nil)
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

func TestTheLastReplacementStaysAndEndsReadsOfTheOldVersion(t *testing.T) {
	c := holder(t, startMaster(t, time.Minute), mib)
	want(t, c.Put(t.Context(), "k", value(0, 100)), nil)
	old := c.Stat(t.Context(), "k")[0]
	var items []client.Item
	for i := range 3 {
		items = append(items, client.Item{Key: "k", Slices: [][]byte{value(i+1, 300-i)}})
	}
	for _, err := range c.PutBatch(t.Context(), items, client.PutOptions{Replace: true}) {
		want(t, err, nil)
	}
	wantValue(t, c, "k", value(3, 298))
	read := client.Read{Key: "k", Slices: [][]byte{make([]byte, 1)}, Offsets: []int64{0}, Version: old.Version}
	want(t, c.GetBatch(t.Context(), []client.Read{read})[0].Err, client.ErrReadExpired)
}

func TestKeysAreListedCountedAndRemovedByPattern(t *testing.T) {
	master := startMaster(t, time.Minute)
	c, other := holder(t, master, mib), storetest.Client(t, client.Config{Tenant: "other"}, master)
	var keys []string
	var items []client.Item
	for i := range 5000 {
		keys = append(keys, fmt.Sprintf("a/%04d", i))
		items = append(items, client.Item{Key: keys[i], Slices: [][]byte{{1}}})
	}
	for _, err := range c.PutBatch(t.Context(), append(items, client.Item{Key: "b", Slices: [][]byte{{1}}}), client.PutOptions{}) {
		want(t, err, nil)
	}
	want(t, other.Put(t.Context(), "a/4990", []byte{2}), nil)
	if got := keysOf(t, c, "a/"); !slices.Equal(got, keys) {
		t.Fatalf("listed %d keys, want %d", len(got), len(keys))
	}
	if n, err := c.CountLeading(t.Context(), slices.Insert(slices.Clone(keys), 4995, "absent")...); n != 4995 || err != nil {
		t.Fatalf("counted %d, %v", n, err)
	}
	// Only the keys that were counted have a lease.
	if n, err := c.RemoveMatching(t.Context(), `^a/499\d$`, client.RemoveOptions{}); n != 5 || err != nil {
		t.Fatalf("removed %d, %v", n, err)
	}
	wantValue(t, other, "a/4990", []byte{2})
	for _, bad := range []string{"(", `(a)\1`, "(abcde){1000}"} {
		_, err := c.RemoveMatching(t.Context(), bad, client.RemoveOptions{})
		want(t, err, client.ErrInvalid)
	}
}

func TestTasksCopyAndMoveValues(t *testing.T) {
	master := startMaster(t, 0)
	a, b, c := holder(t, master, mib), holder(t, master, mib), holder(t, master, mib)
	want(t, putWith(t, a, "k", value(1, 1000), client.PutOptions{PreferredSegments: []string{a.Name()}}), nil)
	finish := func(id client.TaskID, err error) {
		t.Helper()
		want(t, err, nil)
		proctest.Eventually(t, "the task ends", func() error {
			task, err := c.Task(t.Context(), id)
			if err != nil || task.Status == client.TaskFailed {
				t.Fatal(task, err)
			}
			if task.Status != client.TaskDone {
				return fmt.Errorf("it is %+v", task)
			}
			return nil
		})
	}
	finish(a.StartCopy(t.Context(), "k", []string{a.Name(), b.Name()}))
	finish(a.StartMove(t.Context(), "k", a.Name(), c.Name()))
	want(t, b.ClearReplicas(t.Context(), []string{"k"}, b.Name())[0], client.ErrNotFound)
	want(t, a.ClearReplicas(t.Context(), []string{"k"}, b.Name())[0], nil)
	if got := segmentsOf(t, a, "k"); !slices.Equal(got, []string{c.Name()}) {
		t.Fatalf("the value is on %v", got)
	}
	wantValue(t, a, "k", value(1, 1000))

	_, err := a.StartMove(t.Context(), "k", a.Name(), b.Name())
	want(t, err, client.ErrInvalid)
	_, err = a.StartCopy(t.Context(), "absent", []string{b.Name()})
	want(t, err, client.ErrNotFound)
	_, err = a.Task(t.Context(), client.TaskID{1, 2})
	want(t, err, client.ErrNoTask)
}

func TestFurtherSegmentsComeAndGo(t *testing.T) {
	c := holder(t, startMaster(t, 0), 0)
	first, err := c.Mount(t.Context(), client.MountOptions{Size: mib})
	want(t, err, nil)
	want(t, c.Put(t.Context(), "k", value(1, 1000)), nil)
	second, err := c.Mount(t.Context(), client.MountOptions{Size: mib})
	want(t, err, nil)
	want(t, c.Unmount(t.Context(), first, time.Minute), nil)
	wantValue(t, c, "k", value(1, 1000))
	want(t, c.Unmount(t.Context(), second, 0), nil)
	_, err = c.Get(t.Context(), "k")
	want(t, err, client.ErrNotFound)
	want(t, c.Unmount(t.Context(), second, 0), client.ErrNoSegment)
	_, err = c.Mount(t.Context(), client.MountOptions{Size: 1})
	want(t, err, client.ErrInvalid)
}

func TestASharedEngineOutlivesItsClient(t *testing.T) {
	master, buf := startMaster(t, 0), make([]byte, 100)
	shared, err := engine.New(engine.Config{Host: "127.0.0.1:0"})
	want(t, err, nil)
	defer func() { want(t, shared.Close(), nil) }()
	for range 2 {
		c := storetest.Client(t, client.Config{SharedEngine: shared, SegmentSize: mib}, master)
		want(t, c.Register(buf), nil)
		want(t, storetest.Client(t, client.Config{Engine: forceTCP}, master).Put(t.Context(), "k", value(1, 10)), nil)
		if got := segmentsOf(t, c, "k"); got[0] != shared.Addr() {
			t.Fatalf("the value is on %v", got)
		}
		want(t, c.Close(), nil)
	}
}

func TestASegmentOverAFileHasItsValuesThere(t *testing.T) {
	master, path := startMaster(t, 0), filepath.Join(t.TempDir(), "memory")
	want(t, os.WriteFile(path, make([]byte, 2*mib), 0o600), nil)
	_, err := holder(t, master, 0).Mount(t.Context(), client.MountOptions{Size: mib, File: path, Offset: mib})
	want(t, err, nil)
	c := holder(t, master, 0)
	want(t, c.Put(t.Context(), "k", value(1, mib)), nil)
	wantValue(t, c, "k", value(1, mib))
	if file, err := os.ReadFile(path); err != nil || !bytes.Equal(file, append(make([]byte, mib), value(1, mib)...)) {
		t.Fatalf("the file does not end with the value: %v", err)
	}
}

func TestAFileCanBeMountedAgainOnceItIsUnmounted(t *testing.T) {
	c, path := holder(t, startMaster(t, 0), 0), filepath.Join(t.TempDir(), "memory")
	want(t, os.WriteFile(path, make([]byte, mib), 0o600), nil)
	for range 20 {
		id, err := c.Mount(t.Context(), client.MountOptions{Size: mib, File: path})
		want(t, err, nil)
		want(t, c.Unmount(t.Context(), id, 0), nil)
	}
}

func TestACancelledUnmountGoesOn(t *testing.T) {
	c := holder(t, startMaster(t, 0), 0)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for range 10 {
		id, err := c.Mount(t.Context(), client.MountOptions{Size: mib})
		want(t, err, nil)
		want(t, c.Unmount(cancelled, id, 0), context.Canceled)
	}
	proctest.Eventually(t, "the segments go", func() error {
		routes, err := c.Routes(t.Context())
		if len(routes) > 0 {
			return fmt.Errorf("%d are left", len(routes))
		}
		return err
	})
}
