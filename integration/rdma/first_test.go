//go:build rdma

package rdma

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

// BenchmarkFirstCalls times the first calls of clients that have just joined, and their second ones.
// With 4 holders a client connects ahead of its calls, and with 36 at first use.
func BenchmarkFirstCalls(b *testing.B) {
	for _, holders := range []int{4, 36} {
		b.Run(fmt.Sprint(holders), func(b *testing.B) {
			m, value, times := proctest.StartMaster(b), storetest.Value(1, 2000), map[string][]time.Duration{}
			join := func(device string, segment int64) *client.Client {
				c, err := client.Open(b.Context(), client.Config{Masters: []string{m.Addr}, SegmentSize: segment,
					Logger: slog.New(slog.DiscardHandler), Engine: engine.Config{Force: engine.PathRDMA, Devices: []string{device}}})
				if err != nil {
					b.Fatal(err)
				}
				b.Cleanup(func() { _ = c.Close() })
				return c
			}
			for range holders {
				join("rxe0", 1<<20)
			}
			for round := 0; b.Loop(); round++ {
				writer, reader := join("rxe1", 0), join("rxe1", 0)
				time.Sleep(2 * time.Second)
				for _, which := range []string{"first", "second"} {
					key, began := fmt.Sprint(which, round), time.Now()
					err := writer.Put(b.Context(), key, value)
					middle := time.Now()
					got, getErr := reader.Get(b.Context(), key)
					times[which+"-get-ms"] = append(times[which+"-get-ms"], time.Since(middle))
					times[which+"-put-ms"] = append(times[which+"-put-ms"], middle.Sub(began))
					if err := errors.Join(err, getErr); err != nil || !bytes.Equal(got, value) {
						b.Fatalf("wrong bytes, or %v", err)
					}
				}
			}
			for unit, all := range times {
				slices.Sort(all)
				b.ReportMetric(all[len(all)/2].Seconds()*1e3, unit)
			}
		})
	}
}
