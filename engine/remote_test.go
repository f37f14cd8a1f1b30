package engine

import (
	"net"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/mooncake/mooncake/transport"
)

func TestTheLikelyAddress(t *testing.T) {
	interfaces := []net.Addr{&net.IPNet{IP: net.IPv4(127, 0, 0, 1), Mask: net.CIDRMask(8, 32)},
		&net.IPNet{IP: net.IPv4(192, 0, 2, 9), Mask: net.CIDRMask(24, 32)}}
	for _, c := range [][3]string{ // The name, our end of the way to the service, and the result.
		{"192.0.2.1:12345", "192.0.2.2", "192.0.2.1"},
		{"[2001:db8::1]:12345", "127.0.0.1", "2001:db8::1"},
		{"127.0.0.3", "127.0.0.1", "127.0.0.3"},
		{"localhost:12345", "127.0.0.1", "127.0.0.1"},
		{"127.0.0.1:12345", "192.0.2.2", "192.0.2.2"},
		{"0.0.0.0", "192.0.2.2", "192.0.2.2"},
		{"node1", "192.0.2.2", "192.0.2.2"},
		{"node1", "127.0.0.1", "192.0.2.9"},
		{"node1", "::1", "::1"},
	} {
		if got := likelyAddress(c[0], netip.MustParseAddr(c[1]), interfaces); got.String() != c[2] {
			t.Errorf("%v gave %v", c, got)
		}
	}
}

func TestTheTimeoutIsInSecondsAndHasAFloor(t *testing.T) {
	for text, want := range map[string]time.Duration{"1": minEnvTimeout, "45": 45 * time.Second, "2m": 2 * time.Minute} {
		var cfg TransferConfig
		env := map[string]string{"MC_TRANSFER_TIMEOUT": text}
		err := cfg.ReadEnv(func(name string) (string, bool) { return env[name], env[name] != "" })
		if err != nil || cfg.Timeout != want {
			t.Errorf("%q gave %v, %v", text, cfg.Timeout, err)
		}
	}
}

func TestOnlyIdlePeersAreDisplaced(t *testing.T) {
	e, err := New(Config{Host: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	var rs remotes
	start := time.Now()
	meet := func(name string, after time.Duration) *remote {
		r := rs.acquire(name, start.Add(after))
		r.known.Store(&listing{peer: e.Peer(e.Addr(), transport.Writer{})})
		return r
	}
	busy := meet("busy", 0)
	rs.release(rs.acquire("never reached", start))
	if len(rs.byName) != 1 {
		t.Fatal("a name that led nowhere was kept")
	}
	for i := range maxRemotes {
		rs.release(meet(strconv.Itoa(i), time.Duration(i+1)))
	}
	if len(rs.byName) != maxRemotes || rs.byName["0"] != nil || rs.byName["1"] == nil {
		t.Fatalf("%d peers are kept, or the wrong one went", len(rs.byName))
	}
	if meet("late", 2*remoteIdle); len(rs.byName) != 2 || rs.byName["busy"] != busy {
		t.Fatalf("%d peers are kept, or the busy one went", len(rs.byName))
	}
}
