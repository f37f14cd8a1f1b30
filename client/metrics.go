package client

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/mooncake/mooncake/internal/metrics"
)

// Collector returns this client's Prometheus metrics. To register those of several
// clients together, tell them apart with prometheus.WrapCollectorWith.
func (c *Client) Collector() prometheus.Collector {
	return metrics.Collector(func(s metrics.Sink) {
		counts := c.meter.counts(c.engine.Stats())
		s.Calls("mooncake_client_", &counts)
		var memory, disk uint64
		t := c.session.Load().topology.Load()
		for _, h := range t.byID {
			switch {
			case h.Address != c.Name():
			case h.disk != nil:
				disk += h.Size
			default:
				memory += h.Size
			}
		}
		s.Gauge("mooncake_client_segment_capacity_bytes", "Memory that this client has mounted.", float64(memory))
		s.Gauge("mooncake_client_disk_capacity_bytes", "The limit of this client's disk tier.", float64(disk))
		s.Gauge("mooncake_client_holders_down", "Segments and disks that this client cannot reach.", float64(t.downs.Load()))
	})
}
