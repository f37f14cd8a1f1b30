package client

import (
	"context"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// keepingFolder returns Config.SegmentDir, or nil if the masters cannot keep a segment's records.
func (c *Client) keepingFolder(ctx context.Context) (*segment.Folder, error) {
	find := func(regions ...transport.RegionID) (reply *wire.FindKeptReply, err error) {
		request := &wire.FindKeptRequest{}
		for _, region := range regions {
			request.Regions = append(request.Regions, uint64(region))
		}
		err = c.masters.Control(ctx, func(ctx context.Context, master wire.ControlClient) (err error) {
			if reply = nil; c.masters.Offers(wire.Feature_FEATURE_KEPT_SEGMENTS) {
				reply, err = master.FindKept(ctx, request)
			}
			return err
		})
		return reply, err
	}
	reply, err := find()
	if err == nil && !reply.GetCanKeep() {
		c.config.Logger.Warn("MC_STORE_SEGMENT_DIR has no effect until every master has been upgraded and this client restarts; " +
			"the segment will not outlive the process")
	}
	if !reply.GetCanKeep() {
		return nil, err
	}
	return &segment.Folder{Path: c.config.SegmentDir, Known: func(regions ...transport.RegionID) (transport.RegionID, error) {
		reply, err := find(regions...)
		return transport.RegionID(reply.GetRegion()), err
	}}, nil
}

// Keeps reports whether this client's segment outlives it, so that it need not be drained before Close. See Config.SegmentDir.
func (c *Client) Keeps() bool { return c.keeps.Load() }
