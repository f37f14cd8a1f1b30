// Command mooncake_client holds a segment for a store, apart from any engine.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/cliflag"
	"github.com/mooncake/mooncake/internal/logging"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/standalone"
)

func main() {
	config := client.Config{Masters: []string{"127.0.0.1:50051"}, SegmentSize: 4 << 30}
	port := uint(standalone.DefaultPort)
	grace := 25 * time.Second
	cliflag.Main(&cli.App{
		Name:  "mooncake_client",
		Usage: "add this host's memory to a KV-cache store",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "host", Value: "0.0.0.0", Destination: &config.Engine.Host,
				Usage: "host or host:port to listen on and advertise; 0.0.0.0 advertises the address that reaches the master"},
			&cli.UintFlag{Name: "port", Value: port, Destination: &port, Usage: "port that setup_dummy asks"},
			cliflag.List("master_server_address", "the master, or members of its group", &config.Masters),
			cliflag.Size("global_segment_size", "memory to add to the pool", &config.SegmentSize),
			&cli.StringFlag{Name: "protocol", Value: "tcp", Destination: &config.Engine.Protocol, Usage: "tcp or rdma"},
			cliflag.List("device_names", "RDMA devices; none means all", &config.Engine.Devices),
			&cli.StringFlag{Name: "tenant_id", Value: "default", Destination: &config.Tenant, Usage: "key space of this client"},
			cliflag.Duration("drain_timeout", "time after SIGTERM in which values may move to other holders; 0 for none", time.Second, &grace),
			&cli.StringFlag{Name: "metadata_server", Usage: "accepted and never contacted: the store needs none"},
		},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return fmt.Errorf("%q is not a flag; quote a value that has spaces", c.Args().First())
			}
			return run(c.Context, config, port, grace)
		},
	})
}

func run(ctx context.Context, config client.Config, port uint, grace time.Duration) (err error) {
	if config.Logger, err = logging.New(os.Stderr, os.LookupEnv); err != nil {
		return err
	}
	if err := config.ReadEnv(os.LookupEnv); err != nil {
		return err
	}
	holder, err := client.Open(ctx, config)
	// Holders and masters are often started together, in any order.
	for errors.Is(err, client.ErrUnavailable) {
		config.Logger.Warn("waiting for the master", "error", err)
		holder, err = client.Open(ctx, config)
	}
	if err != nil {
		return err
	}
	host, _, _ := net.SplitHostPort(holder.Name())
	if listener, err := net.Listen("tcp", net.JoinHostPort(host, fmt.Sprint(port))); err != nil {
		config.Logger.Warn("setup_dummy cannot reach this holder; give it a --port of its own", "error", err)
	} else {
		defer standalone.Serve(listener, config, holder.Name(), config.Logger).Close()
	}
	config.Logger.Info("holding a segment", "name", holder.Name(), "size", setting.FormatSize(config.SegmentSize))
	<-ctx.Done()
	if grace > 0 && config.SegmentSize > 0 {
		config.Logger.Info("draining; a second signal stops at once", "timeout", grace)
		ctx, cancel := context.WithTimeout(context.Background(), grace)
		defer cancel()
		if err := holder.Drain(ctx, holder.Name()); err != nil {
			config.Logger.Warn("the drain did not finish, so values that have not moved are lost; --drain_timeout gives it longer",
				"error", err)
		}
	}
	return holder.Close()
}
