package endpoint

import (
	"errors"
	"fmt"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func TestMain(m *testing.M) { proctest.Main(m, nil) }

func TestAProcessJoinsBesideAHolder(t *testing.T) {
	env, settings := testutil.Locked(t), storetest.MasterConfig(t)
	settings.Security = env.Config(t)
	master, beside := storetest.Master(t, settings).Addr(), proctest.Port(t)
	name := fmt.Sprint("127.0.0.1:", proctest.Port(t))
	var words []string
	for variable, value := range env {
		words = append(words, variable+"="+value)
	}
	proctest.Start(t, "env", append(words, proctest.Binary(t, "mooncake_client"), "--master_server_address="+master, "--host="+name,
		fmt.Sprint("--port=", beside), "--global_segment_size=4MB", "--tenant_id=blue", "--drain_timeout=0")...).AwaitLog("holding a segment")

	address := fmt.Sprint("127.0.0.1:", beside)
	config, segment, err := AskStandalone(t.Context(), address, env.Config(t))
	if err != nil || segment != name || config.Tenant != "blue" {
		t.Fatalf("the holder %s gave the segment %s and %+v, %v", name, segment, config, err)
	}
	c := storetest.Client(t, config, config.Masters...)
	err = c.Put(t.Context(), "key", []byte("value"))
	if got, getErr := c.Get(t.Context(), "key"); string(got) != "value" {
		t.Errorf("the key has %q after %v", got, errors.Join(err, getErr))
	}
	if routes, err := c.Routes(t.Context()); err != nil || len(routes) != 1 || routes[0].Path != engine.PathSharedMemory {
		t.Errorf("its routes are %+v, %v; want one, over shared memory", routes, err)
	}

	if _, _, err := AskStandalone(t.Context(), address, env.With("MC_AUTH_TOKEN", "wrong").Config(t)); !errors.Is(err, client.ErrDenied) {
		t.Errorf("asking with a wrong token gave %v", err)
	}
	for address, want := range map[string]error{master: client.ErrInvalid, "127.0.0.1": client.ErrInvalid,
		fmt.Sprint("127.0.0.1:", proctest.Port(t)): client.ErrUnavailable} {
		if _, _, err := AskStandalone(t.Context(), address, env.Config(t)); !errors.Is(err, want) {
			t.Errorf("asking %s gave %v, want %v", address, err, want)
		}
	}
}
