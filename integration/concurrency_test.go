package integration

import (
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

func TestRacingPutsLeaveOneWholeValue(t *testing.T) {
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t)
		proctest.StartHolder(t, m.Addr, 128*mib)
		racers := []*proctest.Worker{startClientWorker(t, m, path), startClientWorker(t, m, path)}
		reader := connect(t, m, path)
		for round, key := range numberedKeys("contested", 40) {
			// Every other round the sizes differ, so that a mix of one's length
			// and the other's bytes shows too.
			entries := []putRequest{{key, key + "a", 512 * kib}, {key, key + "b", 512*kib + round%2*100}}
			for i, racer := range racers {
				racer.Send(request{Put: &entries[i]})
			}
			var seen [2]string
			for i, racer := range racers {
				racer.Receive(&seen[i])
			}
			value, err := reader.Get(t.Context(), key)
			must(t, err)
			winner := digest(value)
			if winner != digest(valueOf(entries[0].Seed, entries[0].Size)) && winner != digest(valueOf(entries[1].Seed, entries[1].Size)) {
				t.Fatalf("%s holds %d bytes that neither process put", key, len(value))
			}
			if seen[0] != winner || seen[1] != winner {
				t.Fatalf("%s changed after a put had returned: the racers read %.8s, and it now holds %.8s", key, seen, winner)
			}
		}
	})
}

func TestManySmallGetsLeaveDescriptorsFlat(t *testing.T) {
	// A pool may still open its last few connections after the warm-up. A leak
	// of one descriptor in ten thousand gets is more than this.
	const slack = 8
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t)
		holder := proctest.StartHolder(t, m.Addr, 16*mib)
		load := readManyRequest{Keys: numberedKeys("small", 101), Size: 512, Goroutines: 32, Gets: 5000}
		putAll(t, connect(t, m, path), load.Keys, load.Size, client.PutOptions{})
		reader := startClientWorker(t, m, path)
		reader.Call(request{ReadMany: &load}, nil)

		type counts struct{ all, sockets int }
		processes := map[string]*proctest.Process{"master": m.Process, "holder": holder.Process, "reader": reader.Process}
		before := map[string]counts{}
		for name, p := range processes {
			all, sockets := p.Descriptors()
			before[name] = counts{all, sockets}
		}
		for done := load.Gets; done <= 100_000; done += load.Gets {
			reader.Call(request{ReadMany: &load}, nil)
			for name, p := range processes {
				if all, sockets := p.Descriptors(); all > before[name].all+slack || sockets > before[name].sockets+slack {
					t.Fatalf("after %d gets the %s has %+v, up from %+v", done, name, counts{all, sockets}, before[name])
				}
			}
		}
	})
}

func TestSixteenClientsStartAtOnce(t *testing.T) {
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t)
		workers := make([]*proctest.Worker, 16)
		for i := range workers {
			workers[i] = proctest.StartWorker(t, "client")
		}
		for _, w := range workers {
			w.Call(request{}, nil)
		}
		// All are up and idle, so they now compete for the same range of ports.
		for _, w := range workers {
			w.Send(request{Open: &openRequest{Master: m.Addr, Path: path, SegmentSize: 4 * mib}})
		}
		names := make([]string, len(workers))
		for i, w := range workers {
			w.Receive(&names[i])
		}
		checkSegments(t, m, names...)

		keys := numberedKeys("from", len(workers))
		for i, w := range workers {
			w.Call(request{Put: &putRequest{keys[i], keys[i], 64 * kib}}, nil)
		}
		checkAll(t, connect(t, m, path), keys, 64*kib)
	})
}
