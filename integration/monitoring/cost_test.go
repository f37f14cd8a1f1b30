package monitoring

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/master"
)

const costKeys, costBatch, costValue = 1 << 18, 1024, 64

// costRig is a master with a full pool, and the times of its calls.
type costRig struct {
	*client.Client
	next          int
	puts, lookups []time.Duration
}

func (r *costRig) keys(first int) []string {
	keys := make([]string, costBatch)
	for i := range keys {
		keys[i] = fmt.Sprintf("%080d", first+i)
	}
	return keys
}

// turn puts a batch, each key of which evicts once the pool is full, and checks an earlier one.
func (r *costRig) turn(b *testing.B) {
	items, value := make([]client.Item, costBatch), [][]byte{make([]byte, costValue)}
	for i, key := range r.keys(r.next) {
		items[i] = client.Item{Key: key, Slices: value}
	}
	earlier := r.keys(max(0, r.next-costKeys/8))
	began := time.Now()
	err := errors.Join(r.PutBatch(b.Context(), items, client.PutOptions{})...)
	between := time.Now()
	if _, lookupErr := r.Exists(b.Context(), earlier...); err != nil || lookupErr != nil {
		b.Fatal(err, lookupErr)
	}
	r.puts, r.lookups, r.next = append(r.puts, between.Sub(began)), append(r.lookups, time.Since(between)), r.next+costBatch
}

// drainEvents subscribes as ZeroMQ does, and discards what it is sent.
func drainEvents(b *testing.B, address string) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = conn.Close() })
	greeting := make([]byte, 64)
	copy(greeting, "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL")
	_, _ = conn.Write(append(greeting, "\x04\x19\x05READY\x0bSocket-Type\x00\x00\x00\x03SUB\x00\x01\x01"...))
	go func() {
		for buffer := make([]byte, 1<<20); ; {
			if _, err := io.ReadAtLeast(conn, buffer, 1); err != nil {
				return
			}
		}
	}()
}

// BenchmarkSharing has masters with different settings take turns, and gives each one's rates as a share of the first's.
func BenchmarkSharing(b *testing.B) {
	file := b.TempDir() + "/quotas.yaml"
	if err := os.WriteFile(file, []byte("version: 1\ntenants: [{name: default, quota: 1TB}]"), 0o600); err != nil {
		b.Fatal(err)
	}
	names, rigs := []string{"plain", "again", "quotas", "events", "subscriber"}, []*costRig{}
	for _, name := range names {
		config, events := storetest.MasterConfig(b), fmt.Sprint("127.0.0.1:", proctest.Port(b))
		config.LeaseTTL, config.Logger = time.Millisecond, slog.New(slog.DiscardHandler)
		switch name {
		case "quotas":
			config.Quotas.File = file
		case "events", "subscriber":
			config.Events = master.EventConfig{Endpoint: "tcp://" + events, BackendID: "b"}
		}
		r := &costRig{Client: storetest.Client(b, client.Config{SegmentSize: costKeys * costValue}, storetest.Master(b, config).Addr())}
		for r.next < 2*costKeys {
			r.turn(b)
		}
		if r.puts, r.lookups, rigs = nil, nil, append(rigs, r); name == "subscriber" {
			drainEvents(b, events)
		}
	}
	for b.Loop() {
		for _, r := range rigs {
			for range 16 {
				r.turn(b)
			}
			time.Sleep(5 * time.Millisecond) // What a master does in the background must not count against the next.
		}
	}
	median := func(times []time.Duration) float64 {
		return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
	}
	b.ReportMetric(costBatch/median(rigs[0].puts), "plain-puts/s")
	for i, r := range rigs[1:] {
		b.ReportMetric(median(rigs[0].puts)/median(r.puts), names[i+1]+"-puts")
		b.ReportMetric(median(rigs[0].lookups)/median(r.lookups), names[i+1]+"-lookups")
	}
}
