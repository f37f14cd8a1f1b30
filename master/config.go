package master

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/quotafile"
	"github.com/mooncake/mooncake/master/internal/state"
	"github.com/mooncake/mooncake/security"
)

// Config configures a master. Start from DefaultConfig.
type Config struct {
	// Address is where clients and other masters connect. Port 0 picks a free one,
	// and empty means 0.0.0.0:50051.
	Address string
	// Peers lists host:port of each member of the group, this one included. Empty
	// means a lone master, or the group that DataDir is already in.
	Peers []string
	// HTTPAddress serves /health and the other routes. Empty turns them off.
	HTTPAddress string
	// MetadataAddress serves /metadata. Empty turns it off.
	MetadataAddress string
	// DataDir holds the log and snapshots. Empty means a folder named after the
	// port: in Volume if that is set, and otherwise under $XDG_STATE_HOME/mooncake.
	// If the latter cannot be written, a lone master takes temporary space.
	DataDir string
	// Volume is a folder that outlasts this host or container, and may hold other files.
	Volume string
	// StartEmpty discards the state in the data folder. It is for a lone master.
	StartEmpty bool
	// SyncAlways syncs each log entry to disk before answering, so that the cache
	// also outlives a power loss under a lone master.
	SyncAlways bool
	// SnapshotAfter is how many bytes of log lead to a snapshot. The log may also
	// grow to the size of the last snapshot.
	SnapshotAfter int64
	// ResetAtEntry is the way out of a log entry that cannot apply, whose error gives the number. If that entry
	// fails again, the cache starts empty and the group keeps its members. Otherwise it does nothing.
	ResetAtEntry uint64

	// LeaseTTL is the length of a value lease: how long a lookup protects a value from eviction and from
	// removal without force.
	LeaseTTL time.Duration
	// ClientTTL is how long a client may stay silent before its segment is dropped.
	ClientTTL time.Duration
	// SoftPinTTL is how long a soft pin lasts if its put does not say.
	SoftPinTTL time.Duration
	// MaxSoftPinTTL is the longest soft pin that a put may ask for.
	MaxSoftPinTTL time.Duration
	// EvictSoftPinned lets soft-pinned values go when nothing else can.
	EvictSoftPinned bool
	// EvictionPolicy is "learned", which empty also means, "lru" or "none". With
	// "none" nothing is ever evicted, and a put into a full pool fails.
	EvictionPolicy string
	// EvictionHighWatermark is the share of the pool in use above which values are
	// evicted in the background. With 0, a put evicts what it needs and no more.
	EvictionHighWatermark float64
	// EvictionRatio is the share of the pool by which such eviction goes below the
	// watermark. Without a watermark it starts when a put has had to evict.
	EvictionRatio float64
	// MaxKeys bounds the master's memory: past it, puts of new keys are refused.
	MaxKeys int
	// RepairRate is how many bytes a second each holder copies to restore lost replicas.
	RepairRate int64

	// Offload lets holders keep values on their disks.
	Offload bool
	// OffloadOnEvict writes a value to disk only when it is evicted, not soon after its put.
	OffloadOnEvict bool
	// OffloadWait is how long a put waits for a slow disk, which is then bypassed for five times as long.
	OffloadWait time.Duration
	// OffloadTTL is how long the master remembers what the disk or the kept segment of an absent holder has.
	OffloadTTL time.Duration
	// PromoteAfter is how many reads from disk bring a value back to memory: 1 to 255, or 0 for never.
	PromoteAfter int

	Events EventConfig
	Quotas QuotaConfig

	// Security holds the token and the TLS settings, for every port and for calls to
	// other masters. Its ReadEnv applies the variables that mooncake_master reads.
	Security security.Config
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// EventConfig configures the stream of events for routers. With the zero value there is none.
type EventConfig struct {
	// Endpoint is where ZeroMQ subscribers connect, as in tcp://0.0.0.0:5557. Neither the token nor TLS guards it.
	Endpoint string
	// Each event has these as they are. BackendID is required.
	BackendID, ModelName, Salt, LoRAName string
	BlockSize, DPRank                    int
	// OmitLegacy leaves out the fields' older names, and OmitKeys all events that name a key.
	OmitLegacy, OmitKeys bool
	// Capacity is how many events a subscriber may fall behind before it is dropped. 0 means 65,536.
	Capacity int
}

// QuotaConfig configures tenants' quotas. With the zero value there are none.
type QuotaConfig struct {
	// File lists the tenants that may put, with their quotas. The leader takes its changes in as they are made.
	File string
	// AtQuota is what a put does when its tenant is at its quota: "evict" the tenant's own values, which empty
	// also means, "refuse", or "borrow" room that others do not use.
	AtQuota string
	// HighWatermark is the share of its quota above which a tenant's values are evicted in the background, or 0.
	HighWatermark float64
}

// enforcement checks the settings and the file.
func (q QuotaConfig) enforcement() (state.Quotas, error) {
	quotas := state.Quotas{AtQuota: cmp.Or(q.AtQuota, state.Evict), HighWatermark: q.HighWatermark}
	switch {
	case q == QuotaConfig{}:
		return state.Quotas{}, nil
	case !slices.Contains([]string{state.Evict, state.Refuse, state.Borrow}, quotas.AtQuota):
		return quotas, fmt.Errorf("--tenant_at_quota is %q; choose %s, %s or %s", q.AtQuota, state.Evict, state.Refuse, state.Borrow)
	case !(q.HighWatermark >= 0 && q.HighWatermark <= 1):
		return quotas, fmt.Errorf("--tenant_eviction_high_watermark_ratio is %v; give a share of a quota, from 0 to 1", q.HighWatermark)
	case q.HighWatermark > 0 && q.AtQuota == state.Borrow:
		return quotas, errors.New("--tenant_eviction_high_watermark_ratio would evict all that --tenant_at_quota=borrow lends; leave one out")
	}
	if _, err := q.read(); err != nil {
		return quotas, fmt.Errorf("--tenant_quota_connector_uri: %w", err)
	}
	return quotas, nil
}

func (q QuotaConfig) read() (map[string]uint64, error) { return quotafile.Read(q.File) }

// DefaultConfig returns the settings of mooncake_master without flags.
func DefaultConfig() Config {
	return Config{
		Address:         "0.0.0.0:50051",
		HTTPAddress:     "0.0.0.0:9003",
		SnapshotAfter:   32 << 20,
		LeaseTTL:        10 * time.Second,
		ClientTTL:       10 * time.Second,
		SoftPinTTL:      30 * time.Minute,
		MaxSoftPinTTL:   7 * 24 * time.Hour,
		EvictSoftPinned: true,
		MaxKeys:         250_000_000,
		RepairRate:      128 << 20,
		Offload:         true,
		OffloadWait:     2 * time.Second,
		OffloadTTL:      time.Hour,
		PromoteAfter:    2,
	}
}

func (c *Config) check() error {
	for _, peer := range c.Peers {
		if host, port, err := net.SplitHostPort(peer); err != nil || host == "" || port == "" || net.ParseIP(host).IsUnspecified() {
			return fmt.Errorf("%q in --peers is not an address that other masters can dial; write host:port", peer)
		}
	}
	if err := socket.CheckListener(c.Security); err != nil {
		return err
	}
	switch {
	case c.StartEmpty && len(c.Peers) > 0:
		return errors.New("--start_empty is for a lone master, since a member of a group copies the others' state; " +
			"leave it out, and empty the cache with POST /api/v1/remove_all?force=true")
	case !slices.Contains([]string{"", eviction.Learned, eviction.LRU, state.NoEviction}, c.EvictionPolicy):
		return fmt.Errorf("--eviction_policy: there is no eviction policy %q; choose %s, %s or %s",
			c.EvictionPolicy, eviction.Learned, eviction.LRU, state.NoEviction)
	case !(c.EvictionHighWatermark >= 0 && c.EvictionHighWatermark <= 1):
		return fmt.Errorf("the watermark (--eviction_high_watermark_ratio) is %v; give a share of the pool, from 0 to 1",
			c.EvictionHighWatermark)
	case !(c.EvictionRatio >= 0 && c.EvictionRatio <= cmp.Or(c.EvictionHighWatermark, 1)):
		return fmt.Errorf("the share to evict (--eviction_ratio) is %v; give 0 to the watermark, which is %v",
			c.EvictionRatio, cmp.Or(c.EvictionHighWatermark, 1))
	case len(c.Peers) > wire.MaxMembers:
		return fmt.Errorf("--peers lists %d masters; the limit is %d, and 3 or 5 are usual", len(c.Peers), wire.MaxMembers)
	case c.MaxKeys < 1 || c.MaxKeys > math.MaxInt32:
		return fmt.Errorf("--max_keys is %d; give 1 to %d", c.MaxKeys, math.MaxInt32)
	case c.RepairRate <= 0:
		return errors.New("the rate of repair (--repair_rate) must be above 0")
	case c.LeaseTTL < 0:
		return fmt.Errorf("the lease (--default_kv_lease_ttl) is %v; it cannot be negative", c.LeaseTTL)
	case c.ClientTTL < time.Second:
		return fmt.Errorf("the client TTL (--client_ttl) is %v; give 1s or more", c.ClientTTL)
	case c.SoftPinTTL < 0 || c.SoftPinTTL > c.MaxSoftPinTTL:
		return fmt.Errorf("the soft pin's default term (--default_kv_soft_pin_ttl) is %v; give 0 to its maximum "+
			"(--max_kv_soft_pin_ttl), which is %v", c.SoftPinTTL, c.MaxSoftPinTTL)
	case c.OffloadWait < 0 || c.OffloadTTL < 0:
		return errors.New("neither --offload_wait nor --offload_ttl can be negative")
	case c.PromoteAfter < 0 || c.PromoteAfter > math.MaxUint8:
		return fmt.Errorf("--promotion_admission_threshold is %d; give 1 to %d", c.PromoteAfter, math.MaxUint8)
	case c.SnapshotAfter <= 0:
		return errors.New("the log size that leads to a snapshot (--snapshot_after) must be above 0")
	}
	return nil
}
