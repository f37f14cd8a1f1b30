// Command mc_store_rest_server holds a segment, and serves the store over HTTP.
package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/cliflag"
	"github.com/mooncake/mooncake/internal/holder"
	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/logging"
	"github.com/mooncake/mooncake/internal/rest"
	"github.com/mooncake/mooncake/internal/setting"
)

var dialect = cliflag.Dialect{
	File:        "config",
	WithoutFile: fromEnvironment,
	Defines:     true,
	Keys: map[string]string{"master_server_addr": "master_server_address", "rdma_devices": "device_name",
		"enable_offload": "enable_ssd_offload"},
	// The file is often an engine's own, so its keys are here too.
	Ignored:         []string{"metadata_server", "local_buffer_size", "client_server_address", "master_metrics_port", "mode"},
	IgnoredSwitches: []string{"check_server", "standalone_storage"},
}

// variables maps each key to the variable that sets it.
var variables = map[string]string{
	"master_server_address":     "MOONCAKE_MASTER",
	"local_hostname":            "MOONCAKE_LOCAL_HOSTNAME",
	"metadata_server":           "MOONCAKE_TE_META_DATA_SERVER",
	"global_segment_size":       "MOONCAKE_GLOBAL_SEGMENT_SIZE",
	"local_buffer_size":         "MOONCAKE_LOCAL_BUFFER_SIZE",
	"protocol":                  "MOONCAKE_PROTOCOL",
	"device_name":               "MOONCAKE_DEVICE",
	"tenant_id":                 "MOONCAKE_TENANT_ID",
	"enable_ssd_offload":        "MOONCAKE_OFFLOAD_ENABLED",
	"ssd_offload_path":          "MOONCAKE_OFFLOAD_FILE_STORAGE_PATH",
	"enable_client_http_server": "MOONCAKE_ENABLE_CLIENT_HTTP_SERVER",
	"client_http_port":          "MOONCAKE_CLIENT_HTTP_PORT",
}

func fromEnvironment() (entries []setting.Entry, err error) {
	if path := strings.TrimSpace(os.Getenv("MOONCAKE_CONFIG_PATH")); path != "" {
		if entries, err = setting.ReadFile(path); err != nil {
			return nil, fmt.Errorf("MOONCAKE_CONFIG_PATH: %w", err)
		}
		return entries, nil
	}
	for key, variable := range variables {
		if value := strings.TrimSpace(os.Getenv(variable)); value != "" {
			entries = append(entries, setting.Entry{Origin: variable, Name: key, Value: value})
		}
	}
	return entries, nil
}

func main() {
	o, host, port := holder.Defaults(3200<<20), "0.0.0.0", 8080
	o.Wait = time.Minute
	names := holder.Names{Host: "local_hostname", Devices: "device_name", HTTP: "enable_client_http_server", HTTPPort: "client_http_port",
		Offload: "enable_ssd_offload"}
	dialect.Main(&cli.App{
		Name:  "mc_store_rest_server",
		Usage: "add this host's memory to a KV-cache store, and serve the store over HTTP",
		Description: "Settings come from --config, else from the file in MOONCAKE_CONFIG_PATH, else from MOONCAKE_MASTER\n" +
			"and its fellows. -Dkey=value outranks those, and a flag outranks all.",
		Flags: append([]cli.Flag{
			&cli.StringFlag{Name: dialect.File, Usage: "JSON or YAML `FILE` with flags' names as its keys"},
			cliflag.Text("host", "address of /api", &host),
			cliflag.Port("port", "port of /api", &port),
			cliflag.Duration("max_wait_time", "how long to keep trying the master at the start; 0 for no limit", time.Second, &o.Wait),
		}, o.Flags(names)...),
		Action: func(c *cli.Context) error { return run(c, o, setting.Address(host, port)) },
	})
}

func run(c *cli.Context, o *holder.Options, address string) (err error) {
	if o.Logger, err = logging.New(os.Stderr, os.LookupEnv); err != nil {
		return err
	}
	cliflag.Warn(c, o.Logger)
	if len(o.Masters) == 0 {
		return errors.New("master_server_address is not set; give it in a --config file, with -D, or as MOONCAKE_MASTER")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; stop what uses that address, or choose another (--host, --port)", err)
	}
	defer listener.Close()
	return o.Run(c, func(store *client.Client) func() {
		server := httpserve.Start(listener, rest.Handler(store), o.Engine.Security, o.Logger)
		o.Logger.Info("serving /api", "address", listener.Addr().String())
		return func() { _ = server.Close() }
	})
}
