package integration

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/wire"
)

// startWith starts a command with the variables.
func startWith(t *testing.T, env testutil.SecurityEnv, command string, args ...string) *proctest.Process {
	var words []string
	for name, value := range env {
		words = append(words, name+"="+value)
	}
	return proctest.Start(t, "env", append(append(words, proctest.Binary(t, command)), args...)...)
}

func TestAGroupBehindATokenAndTLS(t *testing.T) {
	t.Parallel()
	env, masters := testutil.Locked(t), map[string]*proctest.Process{}
	ports, pages := []int{proctest.Port(t), proctest.Port(t), proctest.Port(t)}, []int{proctest.Port(t), proctest.Port(t), proctest.Port(t)}
	local := func(port int) string { return fmt.Sprint("127.0.0.1:", port) }
	peers := local(ports[0]) + "," + local(ports[1]) + "," + local(ports[2])
	for i, port := range ports {
		masters[local(port)] = startWith(t, env, "mooncake_master", "--peers="+peers, "--rpc_address=127.0.0.1", fmt.Sprint("--port=", port),
			"--metrics_host=127.0.0.1", fmt.Sprint("--metrics_port=", pages[i]), "--client_ttl="+proctest.Patience.String())
	}
	api := proctest.Port(t)
	holding := []string{"--master_server_address=" + peers, "--host=127.0.0.1", "--drain_timeout=0"}
	startWith(t, env, "mooncake_client", append(holding, "--port=0", "--global_segment_size=16MB")...).
		AwaitLog("holding a segment")
	startWith(t, env, "mc_store_rest_server", append(holding, fmt.Sprint("--port=", api), "--global_segment_size=0",
		"--local_hostname=127.0.0.1")...).AwaitLog("serving /api")

	config := client.Config{Engine: engine.Config{Host: "127.0.0.1", Security: env.Config(t)}}
	mapping := storetest.Client(t, config, peers)
	config.Engine.Force = engine.PathTCP
	remote, keys := storetest.Client(t, config, peers), numberedKeys("key", 8)
	putAll(t, mapping, keys, mib, client.PutOptions{})
	checkAll(t, remote, keys, mib)
	if routes, err := mapping.Routes(t.Context()); err != nil || routes[0].Path != engine.PathSharedMemory {
		t.Errorf("the routes are %+v, %v", routes, err)
	}

	for url, want := range map[string]int{local(pages[0]) + "/get_all_segments": http.StatusOK,
		local(pages[0]) + "/get_all_keys": http.StatusForbidden, local(api) + "/api/get/key-0": http.StatusForbidden} {
		if status, body, err := proctest.Fetch(http.MethodGet, "http://"+url, ""); status != want {
			t.Errorf("%s gave %d %q, %v", url, status, body, err)
		}
	}
	members := startWith(t, env, "mooncakectl", "members", holding[0])
	if members.Wait() != 0 || !strings.Contains(members.Log(), "leader") || strings.Contains(members.Log(), "unreachable") {
		t.Errorf("mooncakectl said: %s", members.Log())
	}

	conn, err := socket.Dial(t.Context(), local(ports[0]), socket.ProtoLane, env.Config(t))
	must(t, err)
	defer conn.Close()
	reply := &wire.Reply{}
	must(t, errors.Join(binary.Write(conn, binary.LittleEndian, uint32(math.MaxUint32)), wire.NewFramer(conn).Receive(reply)))
	if !strings.Contains(reply.Reason, "the limit is") {
		t.Errorf("a frame of 4 GiB got %v", reply)
	}

	// A wrong token is not waited out, though one master is down and a holder otherwise waits for ever.
	masters[local(ports[0])].Kill()
	wrong := env.With("MC_AUTH_TOKEN", "wrong")
	stranger := startWith(t, wrong, "mooncake_client", append(holding, "--port=0", "--global_segment_size=1MB")...)
	if stranger.Wait() == 0 || !strings.Contains(stranger.Log(), "different tokens") || strings.Contains(stranger.Log(), "waiting") {
		t.Errorf("the stranger said: %s", stranger.Log())
	}
	masters[local(ports[1])].AwaitLog("different tokens")
	checkAll(t, mapping, keys, mib)
}
