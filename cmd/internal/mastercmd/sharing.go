// This file has the flags for a pool that many teams and routers share: events and quotas.

package mastercmd

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/master"
)

// unboundedQueue stands for Mooncake's capacity of 0. It is the most that the master takes.
const unboundedQueue = 1 << 22

type sharing struct {
	publishes, legacyNames, keys bool
	events                       master.EventConfig

	tenants                      bool
	connector, quotaFile, policy string
	watermark                    float64
}

func (s *sharing) flags() []cli.Flag {
	*s = sharing{legacyNames: true, keys: true, events: master.EventConfig{Capacity: 65536}, connector: "file", policy: "evict"}
	return []cli.Flag{
		cliflag.Switch("enable_kv_events", "publish which keys are stored, for routers", &s.publishes),
		cliflag.Text("kv_events_bind_endpoint", "where ZeroMQ subscribers connect, as in tcp://0.0.0.0:5557", &s.events.Endpoint),
		cliflag.Text("kv_events_backend_id", "this pool's name in each event", &s.events.BackendID),
		cliflag.Text("kv_events_model_name", "model_name in each event", &s.events.ModelName),
		cliflag.Text("kv_events_additional_salt", "additional_salt in each event", &s.events.Salt),
		cliflag.Text("kv_events_lora_name", "lora_name in each event", &s.events.LoRAName),
		cliflag.Int("kv_events_block_size", "block_size in each event", &s.events.BlockSize),
		cliflag.Int("kv_events_dp_rank", "dp_rank in each event", &s.events.DPRank),
		cliflag.Switch("kv_events_emit_legacy_compat", "also send the fields under their older names", &s.legacyNames),
		cliflag.Switch("kv_events_emit_object_key", "send the events that name a key", &s.keys),
		cliflag.Int("kv_events_queue_capacity", "how many events a subscriber may fall behind before it is dropped", &s.events.Capacity),

		cliflag.Switch("enable_multi_tenants", "enforce the quotas of --tenant_quota_connector_uri", &s.tenants),
		cliflag.Text("tenant_quota_connector_type", "file", &s.connector),
		cliflag.Text("tenant_quota_connector_uri", "YAML `FILE` of the tenants and their quotas", &s.quotaFile),
		cliflag.Text("tenant_at_quota", "evict its own values, refuse the put, or borrow room that others do not use", &s.policy),
		cliflag.Ratio("tenant_eviction_high_watermark_ratio",
			"share of its quota above which a tenant's values are evicted in the background; 0 means to refuse instead of evicting", &s.watermark),
	}
}

func (s *sharing) apply(c *cli.Context, config *master.Config, log *slog.Logger) error {
	idle := func(prefix, without string) {
		given := slices.DeleteFunc(c.LocalFlagNames(), func(name string) bool { return !strings.HasPrefix(name, prefix) })
		if len(given) > 0 {
			log.Warn("ignoring settings that count only with "+without, "settings", given)
		}
	}
	if !s.publishes {
		idle("kv_events_", "--enable_kv_events")
	} else if err := s.applyEvents(config, log); err != nil {
		return err
	}
	if s.tenants && s.quotaFile != "" {
		return s.applyQuotas(c, config)
	}
	if idle("tenant_", "both --enable_multi_tenants and --tenant_quota_connector_uri"); s.tenants {
		log.Warn("--enable_multi_tenants has no effect without --tenant_quota_connector_uri, since key spaces are always separate")
	}
	return nil
}

func (s *sharing) applyEvents(config *master.Config, log *slog.Logger) error {
	if s.events.Endpoint == "" {
		return errors.New("--enable_kv_events needs --kv_events_bind_endpoint, as in tcp://0.0.0.0:5557")
	}
	if s.events.Capacity == 0 || s.events.Capacity > unboundedQueue {
		s.events.Capacity = unboundedQueue
		log.Warn("--kv_events_queue_capacity has a limit here, which is taken instead", "limit", unboundedQueue)
	}
	if !s.keys {
		log.Warn("with --kv_events_emit_object_key=false, subscribers hear of no value")
	}
	s.events.OmitLegacy, s.events.OmitKeys = !s.legacyNames, !s.keys
	config.Events = s.events
	return nil
}

func (s *sharing) applyQuotas(c *cli.Context, config *master.Config) error {
	if s.connector != "file" {
		return fmt.Errorf("--tenant_quota_connector_type is %q; give file, since the masters keep the quotas in their own log", s.connector)
	}
	// As in Mooncake, the watermark is the pool's unless it is given, and 0 turns a tenant's eviction off.
	given := c.IsSet("tenant_eviction_high_watermark_ratio")
	if given && s.watermark == 0 && !c.IsSet("tenant_at_quota") {
		s.policy = "refuse"
	} else if !given && s.policy != "borrow" {
		s.watermark = config.EvictionHighWatermark
	}
	config.Quotas = master.QuotaConfig{File: s.quotaFile, AtQuota: s.policy, HighWatermark: s.watermark}
	return nil
}
