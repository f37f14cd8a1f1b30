package client

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
)

const (
	// hungDisk is how long Close waits for a disk, which is then left behind.
	hungDisk = 5 * time.Second
	// The memory for values that are loaded ahead of their reads is this part of the segment's size, up to maxAhead.
	aheadShare, maxAhead = 4, 256 << 20
)

// tier is this client's disk, which outlives its sessions.
type tier struct {
	*disk.Disk
	window   *segment.Segment
	withdraw func() // undoes Engine.ExposeDisk
	// working is held by the spiller of one session at a time, and by close.
	working sys.Mutex
	closed  bool
}

func (c *Client) openTier() (err error) {
	t, config := &tier{}, &c.config
	t.Disk, err = disk.Open(config.DiskPath, disk.Options{Limit: config.DiskLimit, Memory: config.SegmentSize, Logger: config.Logger})
	if errors.Is(err, syscall.ENOSPC) {
		config.Logger.Warn("going on without the disk tier; make room on its file system and restart", "error", err)
		return nil
	}
	if err != nil {
		return invalid(err)
	}
	if t.window, err = c.expose(load.WindowSize+min(config.SegmentSize/aheadShare, maxAhead), segment.Options{}); err != nil {
		return errors.Join(err, t.Close())
	}
	t.withdraw = c.engine.ExposeDisk(t.Disk, t.window)
	c.tier = t
	config.Logger.Info("keeping evicted values on disk", "folder", t.Dir(), "limit", setting.FormatSize(t.Limit()))
	return nil
}

func (c *Client) closeTier() {
	t, done := c.tier, make(chan error, 1)
	go func() {
		t.withdraw()
		c.free(t.window)
		t.working.Lock()
		defer t.working.Unlock()
		t.closed = true
		done <- t.Close()
	}()
	var err error
	select {
	case err = <-done:
	case <-time.After(hungDisk):
		err = errors.New("it does not answer")
	}
	if err != nil {
		c.config.Logger.Warn("the disk tier did not close cleanly; check the disk", "folder", t.Dir(), "error", err)
	}
}

// runTier offers the disk to the session's cluster, and works for it until the
// session ends. It closes attached once the master knows, or will not take it.
func (h *holding) runTier(attached chan<- struct{}) {
	t, log := h.client.tier, h.client.config.Logger
	t.working.Lock()
	defer t.working.Unlock()
	err := ErrClosed
	if !t.closed {
		err = h.attach(t)
	}
	close(attached)
	for errors.Is(err, ErrUnavailable) && sys.Sleep(h.session.life, rejoinPause) == nil {
		err = h.attach(t)
	}
	if err == nil {
		(&spiller{session: h.session, disk: t.Disk}).run()
	} else if h.session.life.Err() == nil {
		log.Warn("going on without the disk tier", "error", err)
	}
}

func (h *holding) attach(t *tier) error {
	id, err := t.Join(h.session.ref.Cluster)
	if err != nil {
		return err
	}
	described := &wire.Segment{Region: id, Size: uint64(t.Limit()), Address: h.client.Name(), Host: thisHost()}
	return h.client.masters.Control(h.session.life, func(ctx context.Context, master wire.ControlClient) error {
		_, err := master.AttachDisk(ctx, &wire.MountRequest{Session: h.session.ref, Segment: described})
		return err
	})
}

// startTier waits only so long that a hung disk does not cost the session.
func (h *holding) startTier() {
	attached := make(chan struct{})
	go h.runTier(attached)
	select {
	case <-attached:
	case <-time.After(rejoinPause):
	}
}
