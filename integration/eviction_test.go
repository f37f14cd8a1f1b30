package integration

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func TestPutIntoAFullPoolEvicts(t *testing.T) {
	const size, fit = 256 * kib, 32
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t)
		proctest.StartHolder(t, m.Addr, fit*size)
		writer, reader := connect(t, m, path), connect(t, m, path)
		pinned, keys := numberedKeys("pinned", 2), numberedKeys("churn", 4*fit)
		putAll(t, writer, pinned, size, client.PutOptions{HardPin: true})
		for batch := range slices.Chunk(keys, 4) {
			putAll(t, writer, batch, size, client.PutOptions{})
		}

		kept := present(t, reader, keys)
		if n := len(kept) + len(pinned); n > fit || n < fit*3/4 {
			t.Errorf("a pool for %d values holds %d", fit, n)
		}
		if newest := keys[len(keys)-1]; !slices.Contains(kept, newest) {
			t.Errorf("the newest key is not among %q", kept)
		}
		checkAll(t, reader, slices.Concat(pinned, kept), size)
	})
}

func TestTheWatermarkFlagsEvictAhead(t *testing.T) {
	t.Parallel()
	const size, fit = 64 * kib, 40
	m := proctest.StartMaster(t, "--eviction_policy=lru", "--eviction_high_watermark_ratio=0.75", "--eviction_ratio=0.25")
	proctest.StartHolder(t, m.Addr, fit*size)
	c, keys := connect(t, m, engine.PathTCP), numberedKeys("key", fit-2)
	putAll(t, c, keys, size, client.PutOptions{})
	proctest.Eventually(t, "the pool to be half empty", func() error {
		if left := len(listed(t, c)); left != fit/2 {
			return fmt.Errorf("%d values are left", left)
		}
		return nil
	})
	checkAll(t, c, keys[len(keys)-fit/2:], size)
}

func TestAPoolThatNeverEvictsKeepsWhatItAcknowledged(t *testing.T) {
	t.Parallel()
	const size, fit = 256 * kib, 16
	file := filepath.Join(t.TempDir(), "master.yaml")
	must(t, os.WriteFile(file, []byte("eviction_high_watermark_ratio: 1.0\neviction_ratio: 0.0\n"), 0o600))
	for _, c := range []struct{ flags, warning string }{
		{"--eviction_high_watermark_ratio=1.0 --eviction_ratio=0.0", ""},
		{"--config_path=" + file, ""},
		{"--config_path=" + file + " --eviction_policy=lru", "ignoring --eviction_policy"},
		{"--eviction_policy=none", ""},
		{"--eviction_policy=none --eviction_high_watermark_ratio=0.5", "ignoring --eviction_high_watermark_ratio"},
	} {
		m := proctest.StartMaster(t, strings.Fields(c.flags)...)
		proctest.StartHolder(t, m.Addr, fit*size, "--drain_timeout=0")
		writer, keys := connect(t, m, engine.PathTCP), numberedKeys("key", fit+4)
		putAll(t, writer, keys[:fit], size, client.PutOptions{})
		for _, key := range keys[fit:] {
			if err := writer.Put(t.Context(), key, valueOf(key, size)); !errors.Is(err, client.ErrNoSpace) {
				t.Errorf("%s: a put into the full pool gave %v", c.flags, err)
			}
		}
		checkAll(t, writer, keys[:fit], size)
		if warned := strings.Contains(m.Log(), cmp.Or(c.warning, "ignoring --evict")); warned != (c.warning != "") {
			t.Errorf("%s: want the warning %q in the log:\n%s", c.flags, c.warning, m.Log())
		}
	}
}

// Mooncake's ratio is 0.05 unless it is given, so this flag alone leaves eviction on.
func TestAWatermarkOfOneAloneStillEvicts(t *testing.T) {
	t.Parallel()
	m := proctest.StartMaster(t, "--eviction_high_watermark_ratio=1.0")
	proctest.StartHolder(t, m.Addr, mib)
	c := connect(t, m, engine.PathTCP)
	for _, key := range numberedKeys("key", 3) {
		must(t, c.Put(t.Context(), key, valueOf(key, mib)))
	}
}

// listed returns all keys, and leases none.
func listed(t testing.TB, c *client.Client) (keys []string) {
	for key, err := range c.Keys(t.Context(), "") {
		if err != nil {
			t.Fatal(err)
		}
		keys = append(keys, key)
	}
	return keys
}

// BenchmarkFillUnderChurn reports the share of a pool that holds values while
// four clients put and read. An op writes a quarter of the pool.
func BenchmarkFillUnderChurn(b *testing.B) {
	const holders, pool, largest = 4, 1 << 30, 16 << 20
	value := make([]byte, largest)
	for name, sizeOf := range map[string]func(key uint64) int{
		"1MiB":       func(uint64) int { return 1 << 20 },
		"256B-16MiB": func(key uint64) int { return int(256 * math.Exp2(16*float64(key)/math.MaxUint64)) },
	} {
		b.Run(name, func(b *testing.B) {
			m, clients := proctest.StartMaster(b, "--default_kv_lease_ttl=10ms"), make([]*client.Client, holders)
			for i := range clients {
				c, err := openClient(b.Context(), m.Addr, engine.PathSharedMemory, pool/holders)
				if clients[i] = c; err != nil {
					b.Fatal(err)
				}
				defer c.Close()
			}
			churn := func(bytes int) {
				var running sync.WaitGroup
				for _, c := range clients {
					running.Go(func() {
						var keys []string
						for left := bytes / holders; left > 0 && !b.Failed(); {
							key := rand.Uint64()
							keys, left = append(keys, strconv.FormatUint(key, 10)), left-sizeOf(key)
							putErr := c.Put(b.Context(), keys[len(keys)-1], value[:sizeOf(key)])
							if _, err := c.Exists(b.Context(), keys[rand.IntN(len(keys))]); err != nil || putErr != nil {
								b.Error(errors.Join(putErr, err))
							}
						}
					})
				}
				running.Wait()
			}
			churn(2 * pool)
			var fills []float64
			for b.Loop() {
				churn(pool / 4)
				held := 0
				for _, key := range listed(b, clients[0]) {
					number, _ := strconv.ParseUint(key, 10, 64)
					held += sizeOf(number)
				}
				fills = append(fills, 100*float64(held)/pool)
			}
			slices.Sort(fills)
			b.ReportMetric(fills[len(fills)/2], "median-%")
			b.ReportMetric(fills[0], "least-%")
		})
	}
}
