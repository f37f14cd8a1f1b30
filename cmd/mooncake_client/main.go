// Command mooncake_client holds a segment for a store, apart from any engine.
package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/cliflag"
	"github.com/mooncake/mooncake/internal/glogflag"
	"github.com/mooncake/mooncake/internal/holder"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/standalone"
)

var dialect = cliflag.Dialect{
	Ignored:         []string{"metadata_server", "local_buffer_size", "threads"},
	IgnoredSwitches: []string{"start_offload_rpc_server"},
}

func main() {
	o, port := holder.Defaults(4<<30), standalone.DefaultPort
	o.Masters = []string{masterlink.DefaultAddress}
	glogflag.Main(dialect, &cli.App{
		Name:        "mooncake_client",
		Usage:       "add this host's memory to a KV-cache store",
		Description: "It also takes --flagfile, and accepts the other flags of Mooncake's client with a warning.",
		Flags: append(o.Flags(holder.Names{Host: "host", Devices: "device_names", HTTP: "enable_http_server", HTTPPort: "http_port",
			Offload: "enable_offload"}),
			cliflag.Text("bind_address", "address to listen on, if that is not the --host that is advertised", &o.Engine.Bind),
			cliflag.Port("port", "port of --host at which setup_dummy finds this holder", &port)),
	}, func(c *cli.Context, log *slog.Logger) error {
		o.Logger = log
		return run(c, o, port)
	})
}

func run(c *cli.Context, o *holder.Options, port int) error {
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
		// Most holders serve no dummy, and several may share a host.
		o.Logger.Warn("setup_dummy cannot reach this holder; give it a --port of its own", "error", err)
		return o.Run(c, func(*client.Client) func() { return func() {} })
	}
	defer listener.Close()
	return o.Run(c, func(store *client.Client) func() {
		return standalone.Serve(listener, o.Config, store.Name(), o.Logger).Close
	})
}
