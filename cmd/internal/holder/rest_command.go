package holder

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/cmd/internal/holder/holderconf"
	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/setting"
)

// restDialect returns what mc_store_rest_server takes besides its flags.
func restDialect(table []holderconf.Setting) cliflag.Dialect {
	// These start with the names of Mooncake's that have no place in the table.
	keys := map[string]string{"enable_offload": "enable_ssd_offload"}
	variables := map[string]string{"metadata_server": "MOONCAKE_TE_META_DATA_SERVER", "local_buffer_size": "MOONCAKE_LOCAL_BUFFER_SIZE"}
	for _, s := range table {
		if s.Alias != "" {
			keys[s.Alias] = s.Name
		}
		if s.Variable != "" {
			variables[s.Name] = s.Variable
		}
	}
	return cliflag.Dialect{
		File:        "config",
		WithoutFile: func() ([]setting.Entry, error) { return fromEnvironment(variables) },
		Defines:     true,
		Keys:        keys,
		// The file is often an engine's own, so its keys are here too.
		Ignored:         []string{"metadata_server", "local_buffer_size", "client_server_address", "master_metrics_port", "mode"},
		IgnoredSwitches: []string{"check_server", "standalone_storage"},
	}
}

// fromEnvironment reads the file that MOONCAKE_CONFIG_PATH names or, without one,
// the variable of each key.
func fromEnvironment(variables map[string]string) (entries []setting.Entry, err error) {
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

// RESTMain is the command mc_store_rest_server.
func RESTMain() {
	o, host, port := &options{Options: holderconf.Defaults(3200 << 20), wait: time.Minute}, "0.0.0.0", 8080
	dialect := restDialect(o.Table())
	flags := []cli.Flag{
		&cli.StringFlag{Name: dialect.File, Usage: "JSON or YAML `FILE` with flags' names as its keys"},
		cliflag.Text("host", "address of /api", &host),
		cliflag.Port("port", "port of /api", &port),
		cliflag.Duration("max_wait_time", "how long to keep trying the master at the start; 0 for no limit", time.Second, &o.wait),
	}
	for _, s := range o.Table() {
		flags = append(flags, flag(s.Name, s))
	}
	dialect.Main(&cli.App{
		Name:  "mc_store_rest_server",
		Usage: "add this host's memory to a KV-cache store, and serve the store over HTTP",
		Description: "Settings come from --config, else from the file in MOONCAKE_CONFIG_PATH, else from MOONCAKE_MASTER\n" +
			"and its fellows. -Dkey=value outranks those, and a flag outranks all.",
		Flags: flags,
	}, func(c *cli.Context, settings cliflag.Settings) error {
		return runREST(c, settings, o, setting.Address(host, port))
	})
}

func runREST(c *cli.Context, settings cliflag.Settings, o *options, address string) (err error) {
	if o.Logger, err = observe.NewLogger(os.Stderr, os.LookupEnv); err != nil {
		return err
	}
	settings.Warn(o.Logger)
	if len(o.Masters) == 0 {
		return errors.New("master_server_address is not set; give it in a --config file, with -D, or as MOONCAKE_MASTER")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; stop what uses that address, or choose another (--host, --port)", err)
	}
	defer listener.Close()
	return o.run(c, func(store *client.Client) func() {
		server := httpserve.Start(listener, restHandler(store), o.Engine.Security, o.Logger)
		o.Logger.Info("serving /api", "address", listener.Addr().String())
		return func() { _ = server.Close() }
	})
}
