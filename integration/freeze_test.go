package integration

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

var pinned = client.PutOptions{HardPin: true}

// fillUp stores pinned values until there is no space, and returns their keys.
func fillUp(t *testing.T, c *client.Client, prefix string, size int) (keys []string) {
	t.Helper()
	for i := 0; ; i++ {
		key := fmt.Sprint(prefix, i)
		err := c.PutBatch(t.Context(), []client.Item{{Key: key, Slices: [][]byte{valueOf(key, size)}}}, pinned)[0]
		if errors.Is(err, client.ErrNoSpace) {
			return keys
		}
		must(t, err)
		keys = append(keys, key)
	}
}

// The writer has been granted its space, and wakes believing that it is still its own.
func TestAWriterFrozenInMidPutDamagesNothing(t *testing.T) {
	const size = mib
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t, "--client_ttl=5")
		proctest.StartHolder(t, m.Addr, 4*size)
		c, proxy := connect(t, m, path), storetest.NewProxy(t, func() string { return m.Addr })
		writer := proctest.StartWorker(t, "client")
		writer.Call(request{Open: &openRequest{Master: proxy.Addr(), Path: path}}, nil)
		writer.Call(request{Put: &putRequest{Key: "opens the way", Size: 1}}, nil)
		must(t, c.Remove(t.Context(), "opens the way", client.RemoveOptions{Force: true}))

		granted := make(chan struct{})
		signal := sync.OnceFunc(func() { close(granted) })
		proxy.Filter(func(chunk storetest.Chunk) storetest.Verdict {
			if chunk.Reply && chunk.Greeting[6] == byte(socket.ProtoLane) {
				signal()
				return storetest.Hold
			}
			return storetest.Pass
		})
		writer.Send(request{Put: &putRequest{Key: "contested", Seed: "frozen", Size: size}})
		<-granted
		writer.Freeze()
		proxy.Filter(nil)

		putAll(t, c, []string{"contested"}, size, pinned)
		m.AwaitLog("was expired")
		keys := append(fillUp(t, c, "early", size), "contested")
		// A connection can be cut, so its space comes back. A mapping cannot.
		if path == engine.PathTCP {
			m.Await("reuses the space", func() error {
				if keys = append(keys, fillUp(t, c, "late", size)...); len(keys) < 4 {
					return errors.New("it is set aside")
				}
				return nil
			})
		} else if time.Sleep(2 * time.Second); len(keys)+len(fillUp(t, c, "late", size)) != 3 {
			t.Fatal("the space of a writer that has it mapped was reused")
		}

		writer.Thaw()
		var read string
		if writer.Receive(&read); read != digest(valueOf("contested", size)) {
			t.Error("the woken writer does not read the value that won")
		}
		checkAll(t, c, keys, size)
		m.Await("has all of its space again", func() error {
			if keys = append(keys, fillUp(t, c, "last", size)...); len(keys) < 4 {
				return errors.New("some is set aside")
			}
			return nil
		})
	})
}

func TestAFrozenHolderCostsOneTimeout(t *testing.T) {
	const size = 16 * kib
	t.Parallel()
	m := proctest.StartMaster(t, "--client_ttl=3600")
	frozen, other := proctest.StartHolder(t, m.Addr, mib), proctest.StartHolder(t, m.Addr, 4*mib)
	log := &lines{}
	c := storetest.Client(t, client.Config{Logger: log.logger(), Engine: engine.Config{Force: engine.PathTCP, StallTimeout: 3 * time.Second}}, m.Addr)
	bystander := connect(t, m, engine.PathSharedMemory)
	once, twice := putOn(t, c, frozen.Name), numberedKeys("twice", 8)
	putAll(t, c, twice, size, client.PutOptions{Replicas: 2})

	// These bytes stay unread in its socket, and the values go elsewhere.
	frozen.Freeze()
	there, moved := client.PutOptions{PreferredSegments: []string{frozen.Name}}, numberedKeys("moved", 20)
	for key := range slices.Chunk(moved, 1) {
		putAll(t, c, key, size, there)
	}
	checkAll(t, c, slices.Concat(twice, moved), size)
	if _, err := c.Get(t.Context(), once[0]); !errors.Is(err, client.ErrUnreachable) || len(present(t, c, once)) > 0 {
		t.Fatalf("a key of the frozen holder is reported present, or gave %v", err)
	}
	if n := log.count("a holder does not answer"); n > 1 {
		t.Errorf("%d calls waited for the holder", n)
	}
	m.Await("stops reporting its keys to all", func() error {
		if len(present(t, bystander, once)) > 0 {
			return errors.New("they are present")
		}
		return nil
	})

	// It wakes to read those bytes, while its segment is filled with other values.
	frozen.Thaw()
	must(t, c.Drain(t.Context(), other.Name))
	filled := fillUp(t, bystander, "after", size)
	checkAll(t, bystander, filled, size)
	m.Await("has the abandoned space back", func() error {
		if filled = append(filled, fillUp(t, bystander, fmt.Sprint("after", len(filled), "-"), size)...); len(filled) < mib/size {
			return fmt.Errorf("%d values fit", len(filled))
		}
		return nil
	})
	checkAll(t, bystander, filled, size)
}
