package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

const (
	drainPoll = 50 * time.Millisecond
	// reportTimeout bounds the wait for the report of a drain whose own time has run out.
	reportTimeout = 250 * time.Millisecond
)

// DrainOptions changes what DrainWith does.
type DrainOptions struct {
	// Disk also copies the values on the holder's disk to other holders' disks, or else
	// into free memory. Use it for a host that will not come back.
	Disk bool
}

// DrainReport counts the values that had no other copy. If the leader changed
// meanwhile, it counts only from then on.
type DrainReport struct {
	Moved, MovedBytes int64
	// Lost counts those that were not moved, or have not been yet.
	Lost, LostBytes int64
}

// String gives the report as a clause. The report may be nil.
func (r *DrainReport) String() string {
	if r == nil {
		return "the master has not said what was moved"
	}
	return fmt.Sprintf("%d values (%s) were moved and %d (%s) lost", r.Moved, setting.FormatSize(r.MovedBytes), r.Lost, setting.FormatSize(r.LostBytes))
}

// Drain moves the values of the named segment to other holders, and returns when the
// segment is unmounted. The most valuable go first, and evict values that are worth
// less. The segment's client lives on without it.
//
// The drain goes on if ctx ends first. A name that is not mounted is drained already.
func (c *Client) Drain(ctx context.Context, segment string) error {
	return c.inSession(ctx, func(s *session) error {
		_, err := s.drain(ctx, segment)
		return err
	})
}

// DrainWith is Drain with options and a report. The report may come with an error,
// and is nil if the master is too old to give one or does not answer.
func (c *Client) DrainWith(ctx context.Context, segment string, options DrainOptions) (report *DrainReport, err error) {
	var ids []wire.SegmentID
	err = c.inSession(ctx, func(s *session) error {
		if options.Disk && !c.masters.Offers(wire.Feature_FEATURE_DRAIN_REPORT) {
			return fmt.Errorf("%w: the master is too old to move what is on a disk; upgrade it", ErrInvalid)
		}
		drained, err := s.drain(ctx, segment)
		if ids = append(ids, drained...); err == nil && options.Disk {
			drained, err = s.retireDisks(ctx, segment)
			ids = append(ids, drained...)
		}
		return err
	})
	slices.Sort(ids)
	return c.drainReport(ctx, slices.Compact(ids)), err
}

func (c *Client) askToDrain(ctx context.Context, request *wire.DrainRequest) error {
	return c.masters.Control(ctx, func(ctx context.Context, master wire.ControlClient) error {
		_, err := master.Drain(ctx, request)
		return err
	})
}

// drain returns the ids that have the name now. It waits for those, since a holder that comes back under it has new ones.
func (s *session) drain(ctx context.Context, name string) (ids []wire.SegmentID, err error) {
	if err := s.beat(ctx); err != nil {
		return nil, err
	}
	ids = s.topology.Load().idsOf(func(h *holder) bool { return !h.disk && h.Address == name })
	if err := s.client.askToDrain(ctx, &wire.DrainRequest{Segment: name}); err != nil {
		return ids, err
	}
	return ids, s.awaitUnmount(ctx, ids)
}

func (t *topology) idsOf(match func(*holder) bool) (ids []wire.SegmentID) {
	for id, h := range t.byID {
		if match(h) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (s *session) awaitUnmount(ctx context.Context, ids []wire.SegmentID) (err error) {
	for err == nil && slices.ContainsFunc(ids, func(id wire.SegmentID) bool { return s.topology.Load().byID[id] != nil }) {
		if err = sys.Sleep(ctx, drainPoll); err == nil {
			err = s.beat(ctx)
		}
	}
	return err
}

// retireDisks returns the ids of a holder's disks once they have been copied. It asks again if a new leader does not know of that.
func (s *session) retireDisks(ctx context.Context, name string) (ids []wire.SegmentID, err error) {
	c := s.client
	ids = s.topology.Load().idsOf(func(h *holder) bool { return h.disk && h.Address == name })
	for report := (&wire.DrainReport{}); err == nil && (report.Retiring || len(report.Known) < len(ids)); {
		if len(report.Known) < len(ids) {
			err = c.askToDrain(ctx, &wire.DrainRequest{Segment: name, Disk: true})
		}
		if err == nil {
			err = sys.Sleep(ctx, drainPoll)
		}
		if err == nil {
			report, err = c.getDrain(ctx, ids)
		}
		if err == nil && slices.ContainsFunc(ids, func(id wire.SegmentID) bool { return s.topology.Load().byID[id] == nil }) {
			err = fmt.Errorf("%w: the holder %s left before its disk had been copied; start it again, and repeat the drain", ErrTransfer, name)
		}
	}
	return ids, err
}

func (c *Client) getDrain(ctx context.Context, ids []wire.SegmentID) (report *wire.DrainReport, err error) {
	err = c.masters.Control(ctx, func(ctx context.Context, master wire.ControlClient) (err error) {
		report, err = master.GetDrain(ctx, &wire.GetDrainRequest{Ids: ids})
		return err
	})
	return report, err
}

// drainReport asks even if ctx has ended, since that is when values are lost.
func (c *Client) drainReport(ctx context.Context, ids []wire.SegmentID) *DrainReport {
	if !c.masters.Offers(wire.Feature_FEATURE_DRAIN_REPORT) {
		return nil
	}
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), reportTimeout)
		defer cancel()
	}
	r, err := c.getDrain(ctx, ids)
	if err != nil {
		return nil
	}
	return &DrainReport{int64(r.Moved), int64(r.MovedBytes), int64(r.Lost), int64(r.LostBytes)}
}

// handOver drains this client's segments for up to Config.HandOver. It goes by their regions, since
// other clients of a shared engine have the same name.
func (s *session) handOver() {
	c := s.client
	if c.Keeps() {
		c.config.Logger.Warn("MC_STORE_HANDOVER_MS has no effect, since MC_STORE_SEGMENT_DIR keeps the values for this holder's successor")
		return
	}
	ctx, cancel := context.WithTimeout(s.life, c.config.HandOver)
	defer cancel()
	regions, err := s.holding.regions(ctx)
	if len(regions) == 0 {
		return
	}
	ids := s.topology.Load().idsOf(func(h *holder) bool { return !h.disk && slices.Contains(regions, h.Region) })
	for i := 0; i < len(regions) && err == nil; i++ {
		err = s.holding.unmount(ctx, transport.RegionID(regions[i]), true)
	}
	if err == nil {
		err = s.awaitUnmount(ctx, ids)
	}
	if report := c.drainReport(ctx, ids); err == nil {
		c.config.Logger.Info("handed the segment's values over", "outcome", report.String())
	} else {
		c.config.Logger.Warn("not all values were handed over; MC_STORE_HANDOVER_MS gives that longer", "outcome", report.String(), "error", err)
	}
}
