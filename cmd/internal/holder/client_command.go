package holder

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/cmd/internal/endpoint"
	"github.com/mooncake/mooncake/cmd/internal/holder/holderconf"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/setting"
)

var clientDialect = cliflag.Dialect{
	Ignored:         []string{"metadata_server", "local_buffer_size", "threads"},
	IgnoredSwitches: []string{"start_offload_rpc_server"},
}

// ClientMain is the command mooncake_client.
func ClientMain() {
	o, port := &options{Options: holderconf.Defaults(4 << 30)}, endpoint.DefaultStandalonePort
	o.Masters = []string{masterlink.DefaultAddress}
	var flags []cli.Flag
	for _, s := range o.Table() {
		flags = append(flags, flag(cmp.Or(s.ClientFlag, s.Name), s))
	}
	cliflag.GlogMain(clientDialect, &cli.App{
		Name:        "mooncake_client",
		Usage:       "add this host's memory to a KV-cache store",
		Description: "It also takes --flagfile, and accepts the other flags of Mooncake's client with a warning.",
		Flags: append(flags,
			cliflag.Text("bind_address", "address to listen on, if that is not the --host that is advertised", &o.Engine.Bind),
			cliflag.Port("port", "port of --host at which setup_dummy finds this holder", &port)),
	}, func(c *cli.Context, log *slog.Logger) error {
		o.Logger = log
		return runClient(c, o, port)
	})
}

func runClient(c *cli.Context, o *options, port int) error {
	host, dataPort, err := net.SplitHostPort(o.Engine.Host)
	if err != nil {
		host = o.Engine.Host
	}
	if port != 0 && dataPort == fmt.Sprint(port) {
		return fmt.Errorf("--host names port %d for data, and --port names it for setup_dummy; change one", port)
	}
	listener, err := net.Listen("tcp", setting.Address(cmp.Or(o.Engine.Bind, host), port))
	if err != nil && c.IsSet("port") {
		return fmt.Errorf("%w; check --host and --bind_address, or choose another --port", err)
	} else if err != nil {
		// Several holders may share a host, and most are never asked by setup_dummy.
		o.Logger.Warn("setup_dummy cannot reach this holder; give it a --port of its own", "error", err)
		return o.run(c, func(*client.Client) func() { return func() {} })
	}
	defer listener.Close()
	return o.run(c, func(store *client.Client) func() {
		return endpoint.ServeStandalone(listener, o.Config, store.Name(), o.Logger).Close
	})
}
