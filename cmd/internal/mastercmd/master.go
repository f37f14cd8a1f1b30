// Package mastercmd has the commands mooncake_master and mooncake_http_metadata_server.
package mastercmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/master"
)

const (
	defaultPort    = 50051
	startPatience  = 8 * time.Second
	volumeVariable = "MOONCAKE_SNAPSHOT_LOCAL_PATH"
)

// options holds the flags that are not fields of the master's own settings.
type options struct {
	master.Config
	sharing                                  sharing
	host, iface, metricsHost, metadataHost   string
	port, oldPort, metricsPort, metadataPort int
	serveMetadata, promote                   bool
	snapshots, restores                      bool
	activeTTL, suspicionTTL                  time.Duration
	sync                                     string
}

// Main is the command mooncake_master.
func Main() {
	o := options{Config: master.DefaultConfig(), host: "0.0.0.0", oldPort: defaultPort,
		metricsHost: "0.0.0.0", metricsPort: 9003, metadataHost: "0.0.0.0", metadataPort: 8080, sync: "auto", promote: true}
	cliflag.GlogMain(dialect, &cli.App{
		Name:        "mooncake_master",
		Usage:       "track the segments and values of a KV-cache store",
		Description: "It also takes --flagfile, and accepts the other flags of Mooncake's master with a warning.",
		Flags:       append(o.flags(), o.sharing.flags()...),
	}, o.run)
}

func (o *options) flags() []cli.Flag {
	config := &o.Config
	return []cli.Flag{
		&cli.StringFlag{Name: dialect.File, Usage: "JSON or YAML `FILE` with flags' names as its keys; flags outrank it"},
		cliflag.Text("rpc_address", "address to listen on for clients and other masters", &o.host),
		cliflag.Text("rpc_interface", "listen on this network interface's address instead", &o.iface),
		cliflag.Port("rpc_port", "port to listen on; 0 means --port", &o.port),
		cliflag.Port("port", "older name of --rpc_port", &o.oldPort),
		cliflag.List("peers", "host:port of every master of the group, this one included", &config.Peers),
		cliflag.Text("metrics_host", "address of /health and the other HTTP routes", &o.metricsHost),
		cliflag.Port("metrics_port", "port of the HTTP routes", &o.metricsPort),
		cliflag.Switch("enable_http_metadata_server", "serve /metadata, for transfer engines", &o.serveMetadata),
		cliflag.Text("http_metadata_server_host", "address of /metadata", &o.metadataHost),
		cliflag.Port("http_metadata_server_port", "port of /metadata", &o.metadataPort),

		&cli.StringFlag{Name: "data_dir", Destination: &config.DataDir, Usage: "folder for the log and snapshots",
			DefaultText: "$XDG_STATE_HOME/mooncake/master-PORT"},
		cliflag.Switch("start_empty", "discard what the data folder has, so that the cache starts empty", &config.StartEmpty),
		cliflag.Switch("enable_snapshot", "keep the data folder in $"+volumeVariable+", unless --data_dir is given", &o.snapshots),
		cliflag.Switch("enable_snapshot_restore", "the same", &o.restores),
		cliflag.Text("raft_sync",
			"always: sync each log entry, to keep the cache through a power loss; auto: a lone master does not", &o.sync),
		cliflag.Size("snapshot_after", "size of log that leads to a snapshot", &config.SnapshotAfter),
		&cli.Uint64Flag{Name: "reset_at_entry", Destination: &config.ResetAtEntry,
			Usage: "empty the cache, and keep the group, if the log entry with this `NUMBER` cannot apply"},

		cliflag.Duration("default_kv_lease_ttl", "how long a lookup protects a value; a bare number is ms",
			time.Millisecond, &config.LeaseTTL),
		cliflag.Duration("default_kv_soft_pin_ttl", "term of a soft pin; a bare number is ms",
			time.Millisecond, &config.SoftPinTTL),
		cliflag.Duration("max_kv_soft_pin_ttl", "longest soft pin that a put may ask for; a bare number is ms",
			time.Millisecond, &config.MaxSoftPinTTL),
		cliflag.Switch("allow_evict_soft_pinned_objects", "evict soft-pinned values when nothing else can go", &config.EvictSoftPinned),
		&cli.StringFlag{Name: "eviction_policy", Value: "learned", Destination: &config.EvictionPolicy,
			Usage: "learned, lru, or none to refuse puts when the pool is full"},
		cliflag.Ratio("eviction_high_watermark_ratio", "share of the pool in use above which values are evicted in the background; 0 for none",
			&config.EvictionHighWatermark),
		cliflag.Ratio("eviction_ratio", "share of the pool by which such eviction goes below the watermark", &config.EvictionRatio),
		cliflag.Duration("client_ttl", "silence after which a client's segment is dropped; a bare number is seconds",
			time.Second, &config.ClientTTL),
		cliflag.Duration("client_active_ttl_sec", "Mooncake's newer name of --client_ttl, which it outranks", time.Second, &o.activeTTL),
		cliflag.Duration("client_suspicion_ttl_sec", "time that is added to --client_ttl", time.Second, &o.suspicionTTL),
		cliflag.Int("max_keys", "number of keys past which puts of new ones are refused", &config.MaxKeys),
		cliflag.Size("repair_rate", "bytes a second that each holder copies to restore lost replicas", &config.RepairRate),

		cliflag.Switch("enable_offload", "let holders keep evicted values on their disks", &config.Offload),
		cliflag.Switch("offload_on_evict", "write a value to disk only when it is evicted, not soon after its put", &config.OffloadOnEvict),
		cliflag.Duration("offload_wait", "how long a put waits for a slow disk; a bare number is seconds", time.Second, &config.OffloadWait),
		cliflag.Duration("offload_ttl", "how long to remember what an absent holder's disk or kept segment has; a bare number is seconds",
			time.Second, &config.OffloadTTL),
		cliflag.Switch("promotion_on_hit", "bring values back to memory that are read from disk", &o.promote),
		cliflag.Int("promotion_admission_threshold", "how many reads that takes", &config.PromoteAfter),
	}
}

func (o *options) run(c *cli.Context, log *slog.Logger) (err error) {
	if c.Args().Present() {
		// Not an error, since Mooncake lets launch scripts have them.
		log.Warn("ignoring words that are not flags; write booleans as --name=value", "words", c.Args().Slice())
	}
	if o.iface != "" {
		if o.host, err = interfaceAddress(o.iface); err != nil {
			return fmt.Errorf("--rpc_interface: %s: %w; name one that `ip address` lists, or use --rpc_address", o.iface, err)
		}
	}
	// This pair is how Mooncake is told never to evict. Its default ratio is not 0, so both must be given.
	if o.EvictionHighWatermark == 1 && o.EvictionRatio == 0 && c.IsSet("eviction_ratio") {
		if c.IsSet("eviction_policy") && o.EvictionPolicy != "none" {
			log.Warn("ignoring --eviction_policy, since a watermark of 1 with --eviction_ratio=0 means never to evict")
		}
		o.EvictionPolicy = "none"
	}
	if c.IsSet("client_active_ttl_sec") {
		o.ClientTTL = o.activeTTL
	}
	o.ClientTTL += o.suspicionTTL
	switch volume, asked := strings.TrimSpace(os.Getenv(volumeVariable)), o.snapshots || o.restores; {
	case asked && o.DataDir == "" && volume != "":
		o.Volume = volume
	case volume != "":
		log.Warn("ignoring " + volumeVariable + ", which counts only with --enable_snapshot and without --data_dir")
	case asked && o.DataDir == "":
		log.Warn("snapshots go to the default data folder; to put them on a volume, set " + volumeVariable + " or --data_dir")
	}
	if !o.promote {
		o.PromoteAfter = 0
	}
	if err := cmp.Or(o.Security.ReadEnv(os.LookupEnv), o.sharing.apply(c, &o.Config, log)); err != nil {
		return err
	}
	o.Logger = log
	o.Address = setting.Address(o.host, cmp.Or(o.port, o.oldPort, defaultPort))
	o.HTTPAddress = setting.Address(o.metricsHost, o.metricsPort)
	if o.serveMetadata {
		o.MetadataAddress = setting.Address(o.metadataHost, o.metadataPort)
	}
	if o.SyncAlways = o.sync == "always"; !o.SyncAlways && o.sync != "auto" {
		return fmt.Errorf("--raft_sync is %q; give auto or always", o.sync)
	}

	m, err := start(c.Context, o.Config)
	if err != nil {
		return err
	}
	select {
	case <-c.Done():
	case <-m.Failed():
	}
	return m.Close()
}

// start is master.Start, but gives up some time after ctx has ended. A signal could not otherwise end
// a master whose disk hangs as it starts.
func start(ctx context.Context, config master.Config) (*master.Master, error) {
	var m *master.Master
	started := make(chan error, 1)
	go func() {
		var err error
		m, err = master.Start(config)
		started <- err
	}()
	select {
	case err := <-started:
		return m, err
	case <-ctx.Done():
	}
	select {
	case err := <-started:
		return m, err
	case <-time.After(startPatience):
		return nil, errors.New("told to stop while it was still opening its data folder, so the master stops as if it had been killed")
	}
}

// interfaceAddress returns the interface's first IPv4 address, or else its first
// IPv6 address that is valid beyond the link.
func interfaceAddress(name string) (found string, err error) {
	iface, err := net.InterfaceByName(name)
	if err != nil {
		return "", err
	}
	addresses, err := iface.Addrs()
	for _, address := range addresses {
		switch ip := address.(*net.IPNet).IP; {
		case ip.To4() != nil:
			return ip.String(), nil
		case !ip.IsLinkLocalUnicast():
			found = cmp.Or(found, ip.String())
		}
	}
	if found == "" {
		return "", cmp.Or(err, errors.New("it has no address"))
	}
	return found, nil
}
