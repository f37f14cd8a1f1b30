package compat

import (
	"log/slog"
	"net"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/endpoint"
	"github.com/mooncake/mooncake/internal/testutil"
)

func TestAFailedSetupBesideAHolderLeavesNoTrace(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	// This holder answers, but with settings by which no client can join.
	unusable := client.Config{Masters: []string{"not/an/address"}}
	defer endpoint.ServeStandalone(listener, unusable, "holder:1", slog.New(slog.DiscardHandler)).Close()
	store := New(Host{Env: testutil.SecurityEnv{"TMPDIR": t.TempDir()}.Lookup, Failed: func(string) {}}, true)
	defer store.Close()

	if code := store.Setup(Beside, []string{"client_server_address", listener.Addr().String()}); code != codeInvalid {
		t.Fatalf("the first setup gave %d", code)
	}
	if code := store.Setup(Embedding, nil); code != codeOK {
		t.Fatalf("the second setup gave %d", code)
	}
	store.Run("name", nil, func(call *Call) error {
		if call.Beside() || call.Name() != call.Client.Name() {
			t.Errorf("the store calls its segment %q, want %q", call.Name(), call.Client.Name())
		}
		return nil
	})
}
