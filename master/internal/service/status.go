package service

import (
	"context"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

func (c control) Status(_ context.Context, request *wire.StatusRequest) (*wire.PoolStatus, error) {
	c.s.AwaitReports()
	var stats state.Stats
	var tenants []*wire.TenantStatus
	var clients []*wire.ClientStatus
	var sizing *wire.Sizing
	err := c.s.read(func(*state.Leader, sys.Time) (bool, error) {
		stats, tenants, sizing = c.s.state.Stats(), c.s.state.TenantStats(), c.s.state.Sizing()
		if request.Clients {
			clients = c.s.state.ClientStats()
		}
		return true, nil
	})
	if err != nil {
		return nil, toStatus(err)
	}
	return &wire.PoolStatus{
		Keys: uint64(stats.Keys), Sessions: uint64(stats.Sessions),
		Capacity: stats.Capacity, Used: stats.Used, SetAside: stats.SetAside,
		Hits: stats.Clients.Hits, Misses: stats.Clients.Misses, GetErrors: stats.Clients.GetErrors, Evictions: stats.Evicted.Values,
		Segments: describeSegments(stats.Segments), Disks: describeSegments(stats.Disks), Versions: stats.Versions,
		Tenants: tenants, Clients: clients, Sizing: sizing,
	}, nil
}

func describeSegments(segments []state.SegmentStats) (described []*wire.SegmentStatus) {
	for _, seg := range segments {
		described = append(described, &wire.SegmentStatus{Name: seg.Name, Host: seg.Host, Capacity: seg.Capacity, Used: seg.Used,
			Draining: seg.Draining, Silent: seg.Silent, Version: seg.Version})
	}
	return described
}
