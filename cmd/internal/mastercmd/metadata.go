package mastercmd

import (
	"fmt"
	"log/slog"
	"net"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/security"
)

// MetadataMain is the command mooncake_http_metadata_server.
func MetadataMain() {
	host, port, level := "0.0.0.0", 8080, slog.LevelInfo
	cliflag.Main(&cli.App{
		Name:  "mooncake_http_metadata_server",
		Usage: "let transfer engines find each other by name",
		Flags: []cli.Flag{
			cliflag.Text("host", "address to listen on", &host),
			cliflag.Port("port", "port to listen on", &port),
			cliflag.Var("log_level", "debug, info, warning or error", &level, observe.ParseLogLevel, slog.Level.String),
		},
		Action: func(c *cli.Context) (err error) {
			if !c.IsSet("log_level") {
				if level, err = observe.LogLevel(os.LookupEnv); err != nil {
					return err
				}
			}
			return serveMetadata(c, setting.Address(host, port), observe.JoinLogs(observe.LogHandler(os.Stderr, level)))
		},
	})
}

func serveMetadata(c *cli.Context, address string, log *slog.Logger) error {
	if c.Args().Present() {
		return fmt.Errorf("%q is not a flag; write --host=HOST or --port=PORT", c.Args().First())
	}
	setting.WarnOfUnread(log, os.Environ())
	var sec security.Config
	if err := sec.ReadEnv(os.LookupEnv); err != nil {
		return err
	}
	if err := socket.CheckListener(sec); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; stop what uses that address, or choose another (--host, --port)", err)
	}
	server := httpserve.Start(listener, httpserve.Metadata(), sec, log)
	log.Info("serving /metadata", "address", listener.Addr().String())
	<-c.Done()
	return server.Close()
}
