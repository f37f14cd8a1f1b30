package service

import (
	"context"

	"github.com/mooncake/mooncake/internal/clock"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/state"
)

func (c control) Status(context.Context, *pb.StatusRequest) (*pb.PoolStatus, error) {
	c.s.AwaitReports()
	var stats state.Stats
	err := c.s.read(func(clock.Time) (bool, error) {
		stats = c.s.state.Stats()
		return true, nil
	})
	if err != nil {
		return nil, toStatus(err)
	}
	return &pb.PoolStatus{
		Keys: uint64(stats.Keys), Sessions: uint64(stats.Sessions),
		Capacity: stats.Capacity, Used: stats.Used, SetAside: stats.SetAside,
		Hits: stats.Clients.Hits, Misses: stats.Clients.Misses, GetErrors: stats.Clients.GetErrors, Evictions: stats.Evicted.Values,
		Segments: describeSegments(stats.Segments), Disks: describeSegments(stats.Disks),
	}, nil
}

func describeSegments(segments []state.SegmentStats) (described []*pb.SegmentStatus) {
	for _, seg := range segments {
		described = append(described, &pb.SegmentStatus{Name: seg.Name, Host: seg.Host, Capacity: seg.Capacity, Used: seg.Used,
			Draining: seg.Draining, Silent: seg.Silent})
	}
	return described
}
