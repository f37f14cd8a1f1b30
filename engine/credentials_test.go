package engine_test

import (
	"log/slog"
	"net"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/security"
	"github.com/mooncake/mooncake/segment"
)

// credentials are those of every engine that is given none.
var credentials security.Config

// TLS moves the bytes by other code, which has the same promises to keep.
func TestBehindATokenAndTLS(t *testing.T) {
	credentials = testutil.Locked(t).Config(t)
	defer func() { credentials = security.Config{} }()
	t.Run("refusals", TestRefusals)
	t.Run("fence", TestFenceStopsARunningWriter)
	if !slices.Contains(paths, engine.PathTCP) {
		return // Of RDMA, TLS carries the handshake only.
	}
	for name, test := range map[string]func(*testing.T){
		"scattered":  TestScatteredBatches,
		"cancelled":  TestCancelledCallsLetGoOfTheBuffer,
		"given up":   TestAWriteThatWasGivenUpOn,
		"retried":    TestARetriedWriteLeavesNoCopyOnItsWay,
		"close":      TestCloseEndsCallsAndFreesEverything,
		"unregister": TestNothingLandsAfterUnregister,
		"bad buffer": TestAPeerCannotCrashTheOwnerOfABadBuffer,
	} {
		t.Run(name, test)
	}
}

func TestAnotherTokenReachesNoSegmentAndNoBuffer(t *testing.T) {
	ours, theirs := holderConfig, engine.Config{Security: security.Config{Token: "theirs"}}
	ours.Security.Token = "ours"
	holder := newEngine(t, ours)
	id := expose(t, holder, miB).ID()
	wantError(t, newEngine(t, theirs).Peer(holder.Addr(), alice).Read(t.Context(), one(id, 0, make([]byte, 1))), engine.ErrDenied)
	_, err := openTransfers(t, engine.TransferConfig{Engine: theirs}).Buffers(t.Context(), holder.Addr())
	wantError(t, err, engine.ErrDenied)
}

func TestAHolderNeedsACertificate(t *testing.T) {
	s, err := segment.New(miB, segment.Options{})
	must(t, err)
	defer s.Close()
	wantText(t, newEngine(t, engine.Config{Security: testutil.Locked(t).WithoutCertificate().Config(t)}).Expose(s), "MC_TLS_CERT_FILE")
}

func TestEnginesFindEachOtherThroughAGuardedService(t *testing.T) {
	env := testutil.Locked(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := httpserve.Start(listener, httpserve.Metadata(), env.Config(t), slog.New(slog.DiscardHandler))
	t.Cleanup(func() { _ = server.Close() })
	named := func(name string, env testutil.SecurityEnv) engine.TransferConfig {
		cfg := engine.TransferConfig{Engine: engine.Config{Host: "127.0.0.1:0"}, Metadata: "http://" + listener.Addr().String(), Name: name}
		must(t, cfg.ReadEnv(env.Lookup))
		return cfg
	}
	openTransfers(t, named("far", env))
	_, err = openTransfers(t, named("near", env)).Buffers(t.Context(), "far")
	must(t, err)
	for _, other := range []testutil.SecurityEnv{nil, env.With("MC_AUTH_TOKEN", "wrong"), env.WithoutCertificate(), testutil.Locked(t)} {
		_, err := engine.OpenTransfers(t.Context(), named("stranger", other))
		wantError(t, err, engine.ErrDenied)
	}
}
