package engine_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

const (
	kiB = 1 << 10
	miB = 1 << 20

	// patience is the stall timeout where none is expected, except over RDMA, and
	// the time after which something that must happen has failed to.
	patience = time.Minute
	// shortStall is the stall timeout where one is expected.
	shortStall = 200 * time.Millisecond
)

var (
	paths = []engine.Path{engine.PathOwn, engine.PathSharedMemory, engine.PathTCP}
	// remotePaths lead to another process.
	remotePaths = []engine.Path{engine.PathSharedMemory, engine.PathTCP}
	// holderConfig makes an engine serve every path under test.
	holderConfig engine.Config
	// callerConfig has what the caller needs beside its path.
	callerConfig engine.Config

	alice = transport.Writer{Cluster: 7, Session: 1}
	bob   = transport.Writer{Cluster: 7, Session: 2}
	// withoutAlice revokes alice, and leaves bob.
	withoutAlice = transport.Roster{Cluster: 7, Version: 5, Next: 3, Live: []uint64{2}}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// usesRDMA picks the engines that keep the default timeouts. Longer ones would
// hide how long the kernel takes to connect, and would slow the NIC's retries.
func usesRDMA(cfg engine.Config) bool { return cfg.Protocol == "rdma" || cfg.Force == engine.PathRDMA }

func newEngine(t testing.TB, cfg engine.Config) *engine.Engine {
	t.Helper()
	if cfg.Host == "" {
		cfg.Host = "127.0.0.1:0"
	}
	if cfg.StallTimeout == 0 && !usesRDMA(cfg) {
		cfg.StallTimeout = patience
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	cfg.Security = cmp.Or(cfg.Security, credentials)
	e, err := engine.New(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

func expose(t testing.TB, e *engine.Engine, size int64) *segment.Segment {
	t.Helper()
	s, err := segment.New(size, segment.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	must(t, e.Expose(s))
	return s
}

// configFor makes an engine take path to another engine on this host.
// RDMA keeps the default stall timeout: see usesRDMA.
func configFor(path engine.Path, stall time.Duration) engine.Config {
	switch path {
	case engine.PathTCP:
		return engine.Config{Force: path, Protocol: callerConfig.Protocol, StallTimeout: stall}
	case engine.PathRDMA:
		return engine.Config{Force: path, Devices: callerConfig.Devices}
	default:
		return engine.Config{StallTimeout: stall}
	}
}

func wantPath(t testing.TB, p *engine.Peer, want engine.Path) {
	t.Helper()
	path, why, err := p.Route(t.Context())
	if err != nil || path != want || why == "" {
		t.Fatalf("the route is %q (%s), %v; want %q", path, why, err, want)
	}
}

// rig is a holder with one segment, and alice's handle of it over one path.
type rig struct {
	holder, caller *engine.Engine
	segment        *segment.Segment
	peer           *engine.Peer
}

func newRig(t testing.TB, path engine.Path, size int64) *rig {
	t.Helper()
	r := &rig{holder: newEngine(t, holderConfig)}
	r.segment, r.caller = expose(t, r.holder, size), r.holder
	if path != engine.PathOwn {
		r.caller = newEngine(t, configFor(path, patience))
	}
	r.peer = r.as(alice)
	wantPath(t, r.peer, path)
	return r
}

func (r *rig) as(w transport.Writer) *engine.Peer { return r.caller.Peer(r.holder.Addr(), w) }

func (r *rig) at(offset uint64, local []byte) []transport.Range {
	return one(r.segment.ID(), offset, local)
}

func one(id transport.RegionID, offset uint64, local []byte) []transport.Range {
	return []transport.Range{{Region: id, Offset: offset, Local: local}}
}

func onEachPath(t *testing.T, size int64, test func(*testing.T, *rig)) {
	for _, path := range paths {
		t.Run(string(path), func(t *testing.T) { test(t, newRig(t, path, size)) })
	}
}

func noise(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func filled(value byte, n int) []byte { return bytes.Repeat([]byte{value}, n) }

func allAre(value byte, b []byte) bool { return bytes.Count(b, []byte{value}) == len(b) }

// warmUp opens the descriptors that the process keeps for good.
func warmUp(t testing.TB) {
	r := newRig(t, engine.PathTCP, miB)
	must(t, errors.Join(r.caller.Close(), r.holder.Close(), r.segment.Close()))
}

func descriptors(t testing.TB) int {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

// mappings counts the segments that a process has mapped.
func mappings(t testing.TB, pid int) int {
	t.Helper()
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	must(t, err)
	return strings.Count(string(maps), "memfd:mooncake-segment")
}
