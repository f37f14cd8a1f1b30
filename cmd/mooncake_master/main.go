// Command mooncake_master runs a master.
package main

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/internal/cliflag"
	"github.com/mooncake/mooncake/internal/logging"
	"github.com/mooncake/mooncake/master"
)

func main() {
	config := master.DefaultConfig()
	cliflag.Main(&cli.App{
		Name:   "mooncake_master",
		Usage:  "track the segments and values of a KV-cache store",
		Flags:  flags(&config),
		Action: func(c *cli.Context) error { return run(c, config) },
	})
}

func flags(config *master.Config) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "rpc_address", Value: "0.0.0.0", Usage: "address to listen on for clients and other masters"},
		&cli.UintFlag{Name: "rpc_port", Usage: "port to listen on", DefaultText: "50051"},
		&cli.UintFlag{Name: "port", Value: 50051, Usage: "older name of --rpc_port, which wins if above 0"},
		cliflag.List("peers", "host:port of every master of the group, this one included", &config.Peers),
		&cli.StringFlag{Name: "metrics_host", Value: "0.0.0.0", Usage: "address of /health and the other HTTP routes"},
		&cli.UintFlag{Name: "metrics_port", Value: 9003, Usage: "port of the HTTP routes"},
		&cli.BoolFlag{Name: "enable_http_metadata_server", Usage: "serve /metadata, for transfer engines"},
		&cli.StringFlag{Name: "http_metadata_server_host", Value: "0.0.0.0", Usage: "address of /metadata"},
		&cli.UintFlag{Name: "http_metadata_server_port", Value: 8080, Usage: "port of /metadata"},

		&cli.StringFlag{Name: "data_dir", Destination: &config.DataDir, Usage: "folder for the log and snapshots",
			DefaultText: "$XDG_STATE_HOME/mooncake/master-PORT"},
		&cli.StringFlag{Name: "raft_sync", Value: "auto",
			Usage: "always: sync each log entry, to keep the cache through a power loss; auto: a lone master does not"},
		cliflag.Size("snapshot_after", "size of log that leads to a snapshot", &config.SnapshotAfter),

		cliflag.Duration("default_kv_lease_ttl", "how long a lookup protects a value; a bare number is ms",
			time.Millisecond, &config.LeaseTTL),
		cliflag.Duration("default_kv_soft_pin_ttl", "term of a soft pin; a bare number is ms",
			time.Millisecond, &config.SoftPinTTL),
		cliflag.Duration("max_kv_soft_pin_ttl", "longest soft pin that a put may ask for; a bare number is ms",
			time.Millisecond, &config.MaxSoftPinTTL),
		&cli.BoolFlag{Name: "allow_evict_soft_pinned_objects", Value: true, Destination: &config.EvictSoftPinned,
			Usage: "evict soft-pinned values when nothing else can go"},
		&cli.StringFlag{Name: "eviction_policy", Value: "learned", Destination: &config.EvictionPolicy, Usage: "learned or lru"},
		&cli.Float64Flag{Name: "eviction_high_watermark_ratio", Destination: &config.EvictionHighWatermark,
			Usage: "share of the pool in use above which values are evicted in the background", DefaultText: "none"},
		&cli.Float64Flag{Name: "eviction_ratio", Destination: &config.EvictionRatio,
			Usage: "share of the pool by which such eviction goes below the watermark"},
		cliflag.Duration("client_ttl", "silence after which a client's segment is dropped; a bare number is seconds",
			time.Second, &config.ClientTTL),
		cliflag.Size("repair_rate", "bytes a second that each holder copies to restore lost replicas", &config.RepairRate),
	}
}

func run(c *cli.Context, config master.Config) (err error) {
	if config.Logger, err = logging.New(os.Stderr, os.LookupEnv); err != nil {
		return err
	}
	if c.Args().Present() {
		// Not an error: launch scripts say "--flag true", as Mooncake lets them.
		config.Logger.Warn("ignoring words that are not flags; write booleans as --name=value", "words", c.Args().Slice())
	}
	config.Address = address(c.String("rpc_address"), cmp.Or(c.Uint("rpc_port"), c.Uint("port")))
	config.HTTPAddress = address(c.String("metrics_host"), c.Uint("metrics_port"))
	if c.Bool("enable_http_metadata_server") {
		config.MetadataAddress = address(c.String("http_metadata_server_host"), c.Uint("http_metadata_server_port"))
	}
	switch sync := c.String("raft_sync"); sync {
	case "auto", "always":
		config.SyncAlways = sync == "always"
	default:
		return fmt.Errorf("--raft_sync is %q; give auto or always", sync)
	}

	m, err := master.Start(config)
	if err != nil {
		return err
	}
	select {
	case <-c.Done():
	case <-m.Failed():
	}
	return m.Close()
}

func address(host string, port uint) string {
	return net.JoinHostPort(strings.Trim(host, "[] "), strconv.FormatUint(uint64(port), 10))
}
