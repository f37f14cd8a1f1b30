package engine

import (
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

func TestFallsBackToTCPAndSaysWhy(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	start := func() *Engine {
		e, err := New(Config{Host: "127.0.0.1:0", StallTimeout: 60 * defaultStall})
		must(err)
		t.Cleanup(func() { must(e.Close()) })
		return e
	}
	holder, caller := start(), start()
	s, err := segment.New(segment.MinSize, segment.Options{})
	must(err)
	must(holder.Expose(s))
	must(s.Close())
	peer := caller.Peer(holder.Addr(), transport.Writer{Session: 1})
	write := []transport.Range{{Region: s.ID(), Local: []byte("a")}}
	must(peer.Write(t.Context(), write))

	// Without its Unix socket, it looks as a holder on another host does.
	holder.drivers[slices.IndexFunc(holder.drivers, func(d driver) bool { return d.name == PathSharedMemory })].stop()
	for path, why := PathSharedMemory, ""; path != PathTCP; {
		must(peer.Write(t.Context(), write))
		path, why, err = peer.Route(t.Context())
		must(err)
		if path == PathTCP && !strings.Contains(why, "another host") {
			t.Fatalf("the reason is %q", why)
		}
	}
}

func TestSplitHost(t *testing.T) {
	type parts struct {
		host        string
		first, last int
	}
	for given, want := range map[string]parts{
		"node": {"node", 1, 2}, "node:80": {"node", 80, 80},
		"::1": {"::1", 1, 2}, "[::1]": {"::1", 1, 2}, "[::1]:80": {"::1", 80, 80},
	} {
		host, first, last, err := splitHost(Config{Host: given, MinPort: 1, MaxPort: 2})
		if got := (parts{host, first, last}); got != want || err != nil {
			t.Errorf("%s gives %v, %v; want %v", given, got, err, want)
		}
	}
}
