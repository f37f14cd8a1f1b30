package integration

import (
	"errors"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// An engine puts again what it has missed, long before the dead holder expires.
func TestAPutOverALostValueStoresIt(t *testing.T) {
	t.Parallel()
	for name, noticed := range map[string]func(t *testing.T, writer *client.Client, key string) bool{
		"nobody has noticed": func(*testing.T, *client.Client, string) bool { return true },
		"the writer has noticed": func(t *testing.T, writer *client.Client, key string) bool {
			_, err := writer.Get(t.Context(), key)
			return errors.Is(err, client.ErrNotFound)
		},
		"the master has noticed": func(t *testing.T, writer *client.Client, key string) bool {
			return len(present(t, writer, []string{key})) == 0
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachPath(t, func(t *testing.T, path engine.Path) {
				m := proctest.StartMaster(t, "--client_ttl=3600")
				victim, survivor := proctest.StartHolder(t, m.Addr, 4*mib), proctest.StartHolder(t, m.Addr, 64*mib, "--drain_timeout=0")
				reader, writer := connect(t, m, path), connect(t, m, path)
				keys := putOn(t, reader, victim.Name)
				victim.Kill()
				proctest.Eventually(t, "the key misses", func() error {
					if !noticed(t, writer, keys[0]) {
						return errors.New("it is there")
					}
					return nil
				})
				// Puts that repeat a size have their space in advance, and meet the old value only as they commit.
				there := client.PutOptions{PreferredSegments: []string{survivor.Name}}
				for _, key := range slices.Concat(numberedKeys("other", 2), keys[:4]) {
					putAll(t, writer, []string{key}, placedSize, there)
				}
				putAll(t, writer, keys[4:], placedSize, client.PutOptions{})
				checkAll(t, reader, keys, placedSize)
			})
		})
	}
}

func TestASuccessorReplacesAKilledHolderAtOnce(t *testing.T) {
	onEachPath(t, func(t *testing.T, path engine.Path) {
		m := proctest.StartMaster(t, "--client_ttl=3600")
		restarted, other := proctest.StartHolder(t, m.Addr, 4*mib), proctest.StartHolder(t, m.Addr, 4*mib)
		c := connect(t, m, path)
		lost, kept := putOn(t, c, restarted.Name), putOn(t, c, other.Name)
		restarted.Kill()
		restarted.Restart()
		restarted.AwaitReady()
		checkSegments(t, m, restarted.Name, other.Name)
		if found := present(t, c, lost); len(found) > 0 {
			t.Fatalf("%q outlived their holder", found)
		}
		checkAll(t, c, append(putOn(t, c, restarted.Name), kept...), placedSize)
	})
}

func TestMooncakectlStoresAKeyWhoseHolderHasJustDied(t *testing.T) {
	t.Parallel()
	ctl, file := proctest.Binary(t, "mooncakectl"), settingsFile(t, "value", "new")
	m := proctest.StartMaster(t, "--client_ttl=3600")
	victim := proctest.StartHolder(t, m.Addr, 4*mib)
	proctest.StartHolder(t, m.Addr, 4*mib, "--drain_timeout=0")
	c := connect(t, m, engine.PathTCP)
	key := putOn(t, c, victim.Name)[0]
	victim.Kill()
	if put := proctest.Start(t, ctl, "put", "--master_server_address="+m.Addr, key, file); put.Wait() != 0 {
		t.Fatalf("it said: %s", put.Log())
	}
	if got, err := c.Get(t.Context(), key); err != nil || string(got) != "new" {
		t.Fatalf("the key has %q, or gave %v", got, err)
	}
}
