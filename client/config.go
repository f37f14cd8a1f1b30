package client

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
)

const (
	defaultTimeout  = 10 * time.Second
	defaultHugePage = 2 << 20
)

// Config holds a client's settings. The zero value joins a master on this host
// and adds no capacity.
type Config struct {
	// Masters lists host:port of the master, or of any members of its group.
	Masters []string
	// Engine says where this client listens and which paths it uses. A Host of
	// 0.0.0.0 listens everywhere, and advertises the address that reaches the master.
	// Its Security also covers the connections to masters, with a SharedEngine too.
	Engine engine.Config
	// SharedEngine, if set, is used in place of an engine of the client's own, and
	// gives the client its name. The caller closes it after the client. Several
	// clients may share one engine, each with segments and a DiskPath of its own.
	SharedEngine *engine.Engine
	// SegmentSize is how much of this process's memory joins the pool: 0, or 1 MiB and more.
	SegmentSize int64
	// HugePageSize puts the segment on reserved huge pages of 2 MiB or 1 GiB, or of
	// 512 MiB where pages have 64 KiB.
	HugePageSize int64
	// SegmentDir, if set, is a folder on tmpfs or hugetlbfs in which the segments' memory
	// outlives this process. The next holder there with the same size takes it up, with
	// its values. Holders of one size may share one.
	SegmentDir string
	// DiskPath, if set, is a folder in which this holder keeps values once they are
	// evicted from its memory, and through restarts. Holders may share one.
	DiskPath string
	// DiskLimit bounds the bytes kept there. The default is 32 times SegmentSize,
	// and at most half of the free space.
	DiskLimit int64
	// HandOver is how long Close may take to move the most valuable values of this
	// client's segments to other holders. Those begin within half a second.
	HandOver time.Duration
	// Checksum stores a CRC-32C with each value that this client puts. Every
	// client checks it when it reads such a value whole.
	Checksum bool
	// Tenant names a key space. Empty is the same as "default".
	Tenant string
	// Timeout is how long a call waits for a master to answer. The default is 10s,
	// and 2s for existence checks.
	Timeout time.Duration
	// ConnectTimeout, if above 0, ends Open's first search for a master sooner, with
	// context.DeadlineExceeded. Unlike a deadline for all of Open, it leaves a large
	// segment as long as it needs to be prepared.
	ConnectTimeout time.Duration
	// Logger defaults to slog.Default(). Errors that are returned are not logged.
	Logger *slog.Logger
}

// ReadEnv applies the engine's variables, MC_STORE_USE_HUGEPAGE,
// MC_STORE_HUGEPAGE_SIZE, MC_STORE_CHECKSUM, MC_STORE_HANDOVER_MS,
// MC_STORE_SEGMENT_DIR, MC_RPC_TIMEOUT_MS and those that limit the disk tier.
// The lookup function is like os.LookupEnv.
func (c *Config) ReadEnv(lookup func(string) (string, bool)) error {
	useHuge, hugeSize := c.HugePageSize != 0, cmp.Or(c.HugePageSize, defaultHugePage)
	if err := c.Engine.ReadEnv(lookup); err != nil {
		return invalid(err)
	}
	err := errors.Join(
		setting.FromEnv(lookup, "MC_STORE_USE_HUGEPAGE", setting.ParseBool, &useHuge),
		setting.FromEnv(lookup, "MC_STORE_HUGEPAGE_SIZE", setting.ParseSize, &hugeSize),
		c.readDiskLimit(lookup),
		setting.FromEnv(lookup, "MC_STORE_CHECKSUM", setting.ParseBool, &c.Checksum),
		setting.FromEnv(lookup, "MC_STORE_HANDOVER_MS", setting.ParseMilliseconds, &c.HandOver),
		setting.FromEnv(lookup, "MC_STORE_SEGMENT_DIR", func(dir string) (string, error) { return strings.TrimSpace(dir), nil }, &c.SegmentDir),
		setting.FromEnv(lookup, "MC_RPC_TIMEOUT_MS", setting.ParseMilliseconds, &c.Timeout))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if c.HugePageSize = 0; useHuge {
		c.HugePageSize = hugeSize
	}
	return nil
}

// readDiskLimit takes the least of the limits that are set.
func (c *Config) readDiskLimit(lookup setting.Env) error {
	var limits []int64
	for _, name := range []string{"MOONCAKE_OFFLOAD_TOTAL_SIZE_LIMIT_BYTES", "MOONCAKE_OFFLOAD_BUCKET_MAX_TOTAL_SIZE",
		"MOONCAKE_OFFLOAD_BUCKET_MAX_PHYSICAL_BYTES"} {
		var limit int64
		if err := setting.FromEnv(lookup, name, setting.ParseSize, &limit); err != nil {
			return err
		} else if limit > 0 {
			limits = append(limits, limit)
			c.DiskLimit = slices.Min(limits)
		}
	}
	return nil
}

// complete fills in the defaults and checks the result.
func (c *Config) complete() error {
	if c.Masters = setting.ParseList(strings.Join(c.Masters, ",")); len(c.Masters) == 0 {
		c.Masters = []string{masterlink.DefaultAddress}
	}
	c.Tenant = wire.TenantName(c.Tenant)
	c.Timeout, c.Logger = cmp.Or(c.Timeout, defaultTimeout), observe.LimitLog(c.Logger)
	c.Engine.Logger = cmp.Or(c.Engine.Logger, c.Logger)
	if err := masterlink.CheckAddresses(c.Masters); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	switch {
	case c.SegmentSize != 0 && c.SegmentSize < segment.MinSize:
		return fmt.Errorf("%w: a segment of %d bytes is too small; give 0, or %s and more",
			ErrInvalid, c.SegmentSize, setting.FormatSize(segment.MinSize))
	case c.Timeout < 0:
		return fmt.Errorf("%w: the timeout is %v; it cannot be negative", ErrInvalid, c.Timeout)
	case c.HandOver < 0:
		return fmt.Errorf("%w: the time to hand over is %v; it cannot be negative", ErrInvalid, c.HandOver)
	case len(c.Tenant) > wire.MaxNameLength:
		return fmt.Errorf("%w: the tenant's name has %d bytes; the limit is %d", ErrInvalid, len(c.Tenant), wire.MaxNameLength)
	}
	return nil
}

// advertise replaces a wildcard host, which peers cannot dial, with localHost.
func advertise(config engine.Config, localHost string) engine.Config {
	host, port, err := net.SplitHostPort(config.Host)
	if err != nil {
		host, port = strings.Trim(config.Host, "[]"), ""
	}
	if !net.ParseIP(host).IsUnspecified() {
		return config
	}
	config.Bind, config.Host = cmp.Or(config.Bind, host), localHost
	if port != "" {
		config.Host = net.JoinHostPort(localHost, port)
	}
	return config
}
