package engine_test

import (
	"bytes"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/rdma"
	"github.com/mooncake/mooncake/segment"
)

// noDevices makes any host one without RDMA.
var noDevices = rdma.Settings{Allowed: []string{"none"}}

func TestBindsAndAdvertisesTheGivenHost(t *testing.T) {
	host, port, err := net.SplitHostPort(newEngine(t, engine.Config{Host: "127.0.0.2"}).Addr())
	must(t, err)
	if host != "127.0.0.2" || port < "12300" || port > "14300" {
		t.Fatalf("advertises %s port %s", host, port)
	}
	// The same port is free on another address only if the first is bound exactly.
	other := newEngine(t, engine.Config{Host: "name.invalid:" + port, Bind: "127.0.0.78"})
	if other.Addr() != "name.invalid:"+port {
		t.Fatalf("advertises %s", other.Addr())
	}
	_, err = engine.New(engine.Config{Host: "127.0.0.2:" + port})
	wantError(t, err, engine.ErrInvalid)
}

func TestEnginesStartingAtOnceAllGetAPort(t *testing.T) {
	var starting sync.WaitGroup
	for range 16 {
		starting.Go(func() {
			e, err := engine.New(engine.Config{Host: "127.0.0.79", MinPort: 23100, MaxPort: 23131})
			if err != nil {
				t.Error(err)
				return
			}
			t.Cleanup(func() { must(t, e.Close()) })
		})
	}
	starting.Wait()
}

func TestBadConfig(t *testing.T) {
	for _, c := range []struct {
		cfg  engine.Config
		want error
	}{
		{engine.Config{Protocol: "carrier pigeon"}, engine.ErrProtocol},
		{engine.Config{Force: engine.PathRDMA, RDMA: noDevices}, engine.ErrProtocol},
		{engine.Config{RDMA: rdma.Settings{MTU: 1500}}, engine.ErrInvalid},
		{engine.Config{Force: engine.PathOwn}, engine.ErrInvalid},
		{engine.Config{Host: "127.0.0.1:port"}, engine.ErrInvalid},
		{engine.Config{Host: "127.0.0.1:65536"}, engine.ErrInvalid},
		{engine.Config{Host: ":1"}, engine.ErrInvalid},
		{engine.Config{MinPort: 20000}, engine.ErrInvalid},
		{engine.Config{StallTimeout: -1}, engine.ErrInvalid},
	} {
		_, err := engine.New(c.cfg)
		wantError(t, err, c.want)
	}
}

func TestReadEnv(t *testing.T) {
	env := map[string]string{"MC_FORCE_TCP": "1", "MC_FORCE_RDMA": "0", "MC_STORE_CLIENT_MIN_PORT": "5", "MC_STORE_CLIENT_MAX_PORT": "6"}
	lookup := func(name string) (string, bool) { return env[name], env[name] != "" }
	var cfg engine.Config
	must(t, cfg.ReadEnv(lookup))
	if cfg.Force != engine.PathTCP || cfg.MinPort != 5 || cfg.MaxPort != 6 {
		t.Fatalf("read %+v", cfg)
	}
	for _, value := range []string{"1", "perhaps"} {
		env["MC_FORCE_RDMA"] = value
		wantError(t, cfg.ReadEnv(lookup), engine.ErrInvalid)
	}
}

func TestRDMAFallsBackWithOneLine(t *testing.T) {
	var log bytes.Buffer
	r := newRig(t, engine.PathOwn, miB)
	e := newEngine(t, engine.Config{Protocol: "rdma", RDMA: noDevices, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, e.Peer(r.holder.Addr(), alice).Write(t.Context(), r.at(0, []byte("a"))))
	must(t, e.Close())
	if strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), "RDMA is not available") {
		t.Fatalf("logged %q", log.String())
	}
}

func TestRoutesToItself(t *testing.T) {
	e := newEngine(t, engine.Config{})
	wantPath(t, e.Peer(newRelay(t, e.Addr()).addr, alice), engine.PathOwn)
	forced := newEngine(t, engine.Config{Force: engine.PathTCP})
	peer := forced.Peer(forced.Addr(), alice)
	wantPath(t, peer, engine.PathTCP)
	must(t, peer.Write(t.Context(), one(expose(t, forced, miB).ID(), 0, []byte("a"))))
}

func TestRegister(t *testing.T) {
	e, memory := newEngine(t, engine.Config{}), make([]byte, 100)
	base := func(i int) uintptr { return uintptr(unsafe.Pointer(&memory[i])) }
	must(t, e.Register(memory[10:20]))
	must(t, e.Register(memory[30:40]))
	for _, overlapping := range [][]byte{memory[10:20], memory[:11], memory[19:25], memory[12:13], memory[20:31], memory} {
		wantError(t, e.Register(overlapping), engine.ErrOverlap)
	}
	must(t, e.Register(memory[20:30]))
	wantError(t, e.Register(nil), engine.ErrInvalid)
	wantError(t, e.Register(memory[50:50]), engine.ErrInvalid)
	wantError(t, e.Unregister(base(11)), engine.ErrNotRegistered)
	must(t, e.Unregister(base(10)))
	wantError(t, e.Unregister(base(10)), engine.ErrNotRegistered)
	must(t, e.Register(memory[:20]))
	must(t, e.Close())
	wantError(t, e.Register(memory[50:]), engine.ErrClosed)
}

func TestExpose(t *testing.T) {
	r := newRig(t, engine.PathTCP, miB)
	wantError(t, r.holder.Expose(r.segment), engine.ErrInvalid)
	must(t, r.segment.Close())
	must(t, r.peer.Write(t.Context(), r.at(0, []byte("the engine still owns it"))))
	r.holder.Withdraw(r.segment.ID())
	wantError(t, r.holder.Expose(r.segment), engine.ErrInvalid)

	s, err := segment.New(miB, segment.Options{})
	must(t, err)
	must(t, r.holder.Close())
	wantError(t, r.holder.Expose(s), engine.ErrClosed)
	must(t, s.Close())
}
