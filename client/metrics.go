package client

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/sys"
)

// Collector returns this client's Prometheus metrics. To register those of several
// clients together, tell them apart with prometheus.WrapCollectorWith.
func (c *Client) Collector() prometheus.Collector {
	return observe.Collector(func(s observe.Sink) {
		counts := c.meter.counts(c.engine.Stats())
		s.Gauge("mooncake_client_build_info", "Always 1. The label is this client's release.", 1, "version", sys.Version)
		s.Calls("mooncake_client_", &counts)
		var memory, disk, down uint64
		t := c.session.Load().topology.Load()
		for _, h := range t.byID {
			if h.down.Load() {
				down++
			}
			switch {
			case h.Address != c.Name():
			case h.disk:
				disk += h.Size
			default:
				memory += h.Size
			}
		}
		s.Gauge("mooncake_client_segment_capacity_bytes", "Memory that this client has mounted.", float64(memory))
		s.Gauge("mooncake_client_disk_capacity_bytes", "The limit of this client's disk tier.", float64(disk))
		s.Gauge("mooncake_client_holders_down", "Segments and disks that this client cannot reach.", float64(down))
	})
}
