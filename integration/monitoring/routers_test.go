package monitoring

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/wire"
)

func TestAChainLongerThanARequestIsCountedByHost(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Hour)
	a := storetest.Client(t, client.Config{SegmentSize: 4 * mib, Engine: engine.Config{Host: "127.0.0.2:0"}}, m.Addr())
	storetest.Client(t, client.Config{SegmentSize: 4 * mib, Engine: engine.Config{Host: "127.0.0.3:0"}}, m.Addr())
	chain := make([]string, wire.MaxKeys+100)
	for i := range chain {
		chain[i] = fmt.Sprint(i)
	}
	put(t, a, client.PutOptions{Replicas: 2}, 8, slices.Concat(chain[:10], chain[wire.MaxKeys:wire.MaxKeys+50])...)
	put(t, a, client.PutOptions{}, 8, chain[10:wire.MaxKeys]...)
	const n = wire.MaxKeys + 50
	blocks, hosts, err := a.Prefix(t.Context(), chain...)
	if want := []client.HostPrefix{{Host: "127.0.0.2", Blocks: n, Memory: n}, {Host: "127.0.0.3", Blocks: 10, Memory: 10}}; err != nil ||
		blocks != n || !slices.Equal(hosts, want) {
		t.Errorf("got %d, %v, %v", blocks, hosts, err)
	}
	const route = "/api/v1/query_prefix"
	expect(t, m, http.MethodPost, route, `{"keys": ["9", "10", "", "11"]}`, 200,
		`{"blocks":2,"hosts":[{"blocks":2,"disk":0,"host":"127.0.0.2","memory":2},{"blocks":1,"disk":0,"host":"127.0.0.3","memory":1}],"success":true}`)
	expect(t, m, http.MethodPost, route, `{"keys": ["0"], "tenant_id": "other"}`, 200, `{"blocks":0,"hosts":[],`)
	expect(t, m, http.MethodPost, route, `{"key": "0"}`, 400, "it has no keys")
	expect(t, m, http.MethodPost, route, `{"keys": ["0"], "tenant_id": "`+strings.Repeat("t", 513)+`"}`, 400, "the limit is 512")
	must(t, a.Remove(t.Context(), "9", client.RemoveOptions{})) // A lease would refuse this.
}

func TestPinsFollowMooncakesRoutes(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Hour)
	c := storetest.Client(t, client.Config{SegmentSize: mib, Tenant: "a"}, m.Addr())
	put(t, c, client.PutOptions{}, 10, "k", "l")
	pinned := func(want float64) {
		t.Helper()
		scrape(t, m.HTTPAddr()).check(t, scraped{"master_soft_pin_key_count": want})
	}
	const pin, unpin = "/api/v1/soft_pin", "/api/v1/soft_unpin"
	expect(t, m, http.MethodPost, pin, `{"tenant_id": "a", "keys": ["k", "no", "", "k", "l"], "ttl_ms": 600000}`, 200,
		`[{"error_code":0,"key":"k"},{"error_code":-704,"key":"no"},{"error_code":-600,"key":""},{"error_code":0,"key":"k"},{"error_code":0,"key":"l"}]`)
	pinned(2)
	expect(t, m, http.MethodPost, pin, `{"keys": ["k"], "ttl_ms": 0}`, 200, `"error_code":-704`)
	expect(t, m, http.MethodPost, pin, `{"tenant_id": "a", "keys": ["k"], "ttl_ms": 18446744073709551615}`, 200, `"error_code":-600`)
	for route, body := range map[string]string{pin: `{"keys": ["k"]}`, unpin: `{"keys": ["k"], "ttl_ms": 1}`, pin + "?": `{"keys": [], "ttl_ms": 1}`} {
		expect(t, m, http.MethodPost, route, body, 400, `"error_code":-600`)
	}
	expect(t, m, http.MethodPost, unpin, `{"tenant_id": "a", "keys": ["k"]}`, 200, `"error_code":0`)
	pinned(1)
	if errs := c.Pin(t.Context(), []string{"l", "no"}, 0); errs[0] != nil || !errors.Is(errs[1], client.ErrNotFound) {
		t.Errorf("got %v", errs)
	}
	pinned(0)
	if errs := c.Pin(t.Context(), []string{"l"}, -1); !errors.Is(errs[0], client.ErrInvalid) {
		t.Errorf("got %v", errs)
	}
}

func TestPlainGRPCIsGuardedButForItsProbe(t *testing.T) {
	t.Parallel()
	config := storetest.MasterConfig(t)
	config.Security = testutil.Locked(t).Config(t)
	m := storetest.Master(t, config)
	put(t, storetest.Client(t, client.Config{SegmentSize: mib, Engine: engine.Config{Security: config.Security}}, m.Addr()), client.PutOptions{}, 10, "k")
	dial := func(with credentials.TransportCredentials) *grpc.ClientConn {
		conn, err := grpc.NewClient("passthrough:///"+m.HTTPAddr(), grpc.WithTransportCredentials(with), grpc.WithNoProxy())
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	plain, secure := dial(insecure.NewCredentials()), dial(credentials.NewTLS(socket.CallerTLS(config.Security, "127.0.0.1")))
	admitted := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+config.Security.Token)

	prefix, err := wire.NewRouterClient(secure).QueryPrefix(admitted, &wire.PrefixQuery{TenantId: "default", Keys: []string{"k", "absent"}})
	if prefix.GetBlocks() != 1 || len(prefix.Hosts) != 1 {
		t.Errorf("got %v, %v", prefix, err)
	}
	for service, want := range map[string]codes.Code{"": codes.OK, "mooncake.v1.Router": codes.OK, "other": codes.NotFound} {
		reply, err := health.NewHealthClient(plain).Check(t.Context(), &health.HealthCheckRequest{Service: service})
		if status.Code(err) != want || err == nil && reply.Status != health.HealthCheckResponse_SERVING {
			t.Errorf("the health of %q is %v, %v", service, reply, err)
		}
	}
	_, err = health.NewHealthClient(plain).Check(t.Context(), &health.HealthCheckRequest{Service: strings.Repeat("s", 1<<20)})
	if err == nil || status.Code(err) == codes.NotFound {
		t.Errorf("a stranger's large request was read: %v", err)
	}
	watch, err := health.NewHealthClient(secure).Watch(admitted, &health.HealthCheckRequest{Service: "mooncake.v1.Router"})
	must(t, err)
	if reply, err := watch.Recv(); reply.GetStatus() != health.HealthCheckResponse_SERVING {
		t.Errorf("a watch gives %v, %v", reply, err)
	}
	reflect, err := reflection.NewServerReflectionClient(secure).ServerReflectionInfo(admitted)
	must(t, err, reflect.Send(&reflection.ServerReflectionRequest{
		MessageRequest: &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "mooncake.v1.Router"}}))
	if reply, err := reflect.Recv(); len(reply.GetFileDescriptorResponse().GetFileDescriptorProto()) != 1 {
		t.Errorf("reflection gives %v, %v", reply, err)
	}
	if _, err := wire.NewRouterClient(secure).QueryPrefix(t.Context(), &wire.PrefixQuery{}); status.Code(err) != codes.Unauthenticated {
		t.Errorf("without the token: %v", err)
	}
	if _, err := wire.NewRouterClient(plain).QueryPrefix(admitted, &wire.PrefixQuery{}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("without TLS: %v", err)
	}
}
