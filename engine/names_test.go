package engine_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/httpserve"
)

func metadataService(t *testing.T) string {
	server := httptest.NewServer(httpserve.Metadata())
	t.Cleanup(server.Close)
	return server.URL + "/metadata"
}

// askService returns the body of the service's reply about a name.
func askService(t *testing.T, method, service, name, body string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, service+"?key="+url.QueryEscape("mooncake/rpc_meta/"+name), strings.NewReader(body))
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	must(t, err)
	return string(reply)
}

func wantText(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v; want %q", err, want)
	}
}

func TestANameFollowsItsEngineThroughRestartsAndCrashes(t *testing.T) {
	const name = "decode 0&key=#é"
	service, memory := metadataService(t), offHeap(t, kiB)
	open := func(name, host string) *engine.Transfers {
		opened := openTransfers(t, engine.TransferConfig{Metadata: service, Name: name, Engine: engine.Config{Host: host}})
		must(t, opened.Register(memory))
		return opened
	}
	near := open("prefill", "")
	write := func(value byte) error {
		err := near.Write(t.Context(), name, to(memory, []byte{value}))
		if (err == nil) != (memory[0] == value) {
			t.Errorf("the write of %d gave %v, and the memory holds %d", value, err, memory[0])
		}
		return err
	}
	wantText(t, write(1), "no such name")
	far := open(name, "")
	must(t, write(2))
	_, err := engine.OpenTransfers(t.Context(), engine.TransferConfig{Metadata: service, Name: name, Engine: engine.Config{Host: "127.0.0.1:0"}})
	wantText(t, err, "has the name")

	must(t, far.Close())
	far = open(name, "")
	must(t, write(3))

	// A crash leaves the name behind. The next user of the port has a buffer at the same address.
	left := askService(t, http.MethodGet, service, name, "")
	must(t, far.Close())
	wantText(t, write(4), "no such name")
	askService(t, http.MethodPut, service, name, left)
	open("stranger", far.Engine().Addr())
	wantText(t, write(5), "another engine has its address")
	open(name, "")
	must(t, write(6))

	askService(t, http.MethodPut, service, "foreign", `{"ip_or_host_name": "127.0.0.1", "rpc_port": 1}`)
	wantText(t, near.Write(t.Context(), "foreign", nil), "another program")
}

func TestASilentAddressCostsOneTimeout(t *testing.T) {
	service, memory := metadataService(t), offHeap(t, kiB)
	near := openTransfers(t, engine.TransferConfig{Metadata: service, Name: "near"})
	far := openTransfers(t, engine.TransferConfig{Metadata: service, Name: "far"})
	must(t, far.Register(memory))
	must(t, near.Write(t.Context(), "far", to(memory, []byte{1})))
	must(t, far.Close())
	silent, err := net.Listen("tcp", far.Engine().Addr())
	must(t, err)
	defer silent.Close()
	must(t, openTransfers(t, engine.TransferConfig{Metadata: service, Name: "far"}).Register(memory))

	brief, cancel := context.WithTimeout(t.Context(), shortStall)
	defer cancel()
	wantError(t, near.Write(brief, "far", to(memory, []byte{2})), context.DeadlineExceeded)
	must(t, near.Write(t.Context(), "far", to(memory, []byte{3})))

	err = openTransfers(t, engine.TransferConfig{Timeout: shortStall}).Write(t.Context(), silent.Addr().String(), to(memory, []byte{4}))
	wantError(t, err, context.DeadlineExceeded)
	wantText(t, err, "MC_TRANSFER_TIMEOUT")
}

func TestAFailedWriteDoesNotLandOnALaterOne(t *testing.T) {
	memory, e := offHeap(t, kiB), newEnds(t, engine.PathTCP)
	must(t, e.far.Register(memory))
	r := newRelay(t, e.far.Name())
	must(t, e.near.Write(t.Context(), r.addr, to(memory, []byte("first"))))
	r.armed.Store(true)
	ctx, giveUp := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() { failed <- e.near.Write(ctx, r.addr, to(memory, []byte("stale"))) }()
	late := <-r.delayed
	giveUp()
	wantError(t, <-failed, context.Canceled)
	must(t, e.near.Write(t.Context(), r.addr, to(memory, []byte("fresh"))))
	if late.arrive(); string(memory[:5]) != "fresh" {
		t.Fatalf("the memory holds %q", memory[:5])
	}
}

func TestTransferSettings(t *testing.T) {
	open := func(cfg engine.TransferConfig, env map[string]string) (string, error) {
		if err := cfg.ReadEnv(func(name string) (string, bool) { return env[name], env[name] != "" }); err != nil {
			return "", err
		}
		opened, err := engine.OpenTransfers(t.Context(), cfg)
		if err != nil {
			return "", err
		}
		t.Cleanup(func() { must(t, opened.Close()) })
		return opened.Engine().Addr(), nil
	}
	addr, err := open(engine.TransferConfig{}, map[string]string{
		"MC_STORE_CLIENT_MIN_PORT": "20000", "MC_STORE_CLIENT_MAX_PORT": "21000", "MC_TCP_BIND_ADDRESS": "127.0.0.2"})
	must(t, err)
	host, port, _ := net.SplitHostPort(addr)
	if number, _ := strconv.Atoi(port); host != "127.0.0.1" || number < 15000 || number > 17000 {
		t.Errorf("the default address is %s", addr)
	}
	only := map[string]string{"MC_MIN_RPC_PORT": port, "MC_MAX_RPC_PORT": port, "MC_TCP_BIND_ADDRESS": "127.0.0.2"}
	if addr, err := open(engine.TransferConfig{Metadata: metadataService(t), Name: "a"}, only); addr != "127.0.0.2:"+port {
		t.Errorf("the chosen address is %s: %v", addr, err)
	}
	for _, name := range []string{"MC_MIN_RPC_PORT", "MC_MAX_RPC_PORT", "MC_TRANSFER_TIMEOUT"} {
		_, err := open(engine.TransferConfig{}, map[string]string{name: "soon"})
		wantText(t, err, name)
	}
	_, err = open(engine.TransferConfig{}, map[string]string{"MC_MIN_RPC_PORT": "17001"})
	wantText(t, err, "MC_MAX_RPC_PORT")
	_, err = open(engine.TransferConfig{Metadata: "etcd://127.0.0.1:2379", Name: "a"}, nil)
	wantText(t, err, "P2PHANDSHAKE")
}
