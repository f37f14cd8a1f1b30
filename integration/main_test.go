package integration

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

var paths = []engine.Path{engine.PathTCP, engine.PathSharedMemory}

func TestMain(m *testing.M) {
	proctest.Main(m, map[string]proctest.WorkerFunc{"client": proctest.Handle(new(clientWorker).answer)})
}

// onEachPath runs test once per path, in parallel.
func onEachPath(t *testing.T, test func(*testing.T, engine.Path)) {
	t.Parallel()
	for _, path := range paths {
		t.Run(string(path), func(t *testing.T) {
			t.Parallel()
			test(t, path)
		})
	}
}

// openClient opens a client, and makes sure that it reaches other processes'
// segments over path. Its timeouts are long, so that load cannot trip them.
func openClient(ctx context.Context, master string, path engine.Path, segmentSize int64) (*client.Client, error) {
	cfg := client.Config{
		Masters:     []string{master},
		Engine:      engine.Config{Host: "127.0.0.1", StallTimeout: proctest.Patience},
		SegmentSize: segmentSize,
		Timeout:     proctest.Patience,
		Logger:      slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	}
	if path == engine.PathTCP {
		cfg.Engine.Force = path
	}
	c, err := client.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	routes, err := c.Routes(ctx)
	for _, route := range routes {
		if route.Segment != c.Name() && (route.Err != nil || route.Path != path) {
			err = errors.Join(err, fmt.Errorf("want the path %s, got %+v", path, route))
		}
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// connect opens a client with no segment in the test's own process.
func connect(t *testing.T, m *proctest.Master, path engine.Path) *client.Client {
	t.Helper()
	c, err := openClient(t.Context(), m.Addr, path, 0)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// valueOf returns random bytes that any process can derive from the same seed.
func valueOf(seed string, size int) []byte {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(seed))).Read(value) // never fails
	return value
}

func numberedKeys(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint(prefix, "-", i)
	}
	return keys
}

// putAll stores under each key the value that the key seeds.
func putAll(t *testing.T, c *client.Client, keys []string, size int, opts client.PutOptions) {
	t.Helper()
	items := make([]client.Item, len(keys))
	for i, key := range keys {
		items[i] = client.Item{Key: key, Slices: [][]byte{valueOf(key, size)}}
	}
	must(t, errors.Join(c.PutBatch(t.Context(), items, opts)...))
}

// checkAll reads back what putAll stored.
func checkAll(t *testing.T, c *client.Client, keys []string, size int) {
	t.Helper()
	for _, key := range keys {
		got, err := c.Get(t.Context(), key)
		if err != nil || !bytes.Equal(got, valueOf(key, size)) {
			t.Fatalf("get %s: not its value: %d bytes, error %v", key, len(got), err)
		}
	}
}

// present returns those of the keys that exist.
func present(t *testing.T, c *client.Client, keys []string) []string {
	t.Helper()
	exists, err := c.Exists(t.Context(), keys...)
	must(t, err)
	var found []string
	for i, key := range keys {
		if exists[i] {
			found = append(found, key)
		}
	}
	return found
}

func checkSegments(t *testing.T, m *proctest.Master, want ...string) {
	t.Helper()
	got := m.Segments()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Fatalf("/get_all_segments lists %q, want %q", got, want)
	}
}
