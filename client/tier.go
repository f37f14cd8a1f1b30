package client

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/segment"
)

// hungDisk is how long Close waits for a disk, which is then left behind.
const hungDisk = 5 * time.Second

// tier is this client's disk, which outlives its sessions.
type tier struct {
	*disk.Disk
	window *segment.Segment
	server *disk.Server
	// working is held by the spiller of one session at a time, and by close.
	working sync.Mutex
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
	if t.window, err = c.expose(disk.WindowSize, segment.Options{}); err != nil {
		return errors.Join(err, t.Close())
	}
	t.server = disk.NewServer(t.Disk, t.window.Bytes(), uint64(t.window.ID()))
	c.engine.HandleLoads(t.server.Serve)
	c.tier = t
	config.Logger.Info("keeping evicted values on disk", "folder", t.Dir(), "limit", setting.FormatSize(t.Limit()))
	return nil
}

func (c *Client) closeTier() {
	t, done := c.tier, make(chan error, 1)
	c.engine.HandleLoads(nil)
	go func() {
		t.server.Close()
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
func (s *session) runTier(attached chan<- struct{}) {
	t, log := s.client.tier, s.client.config.Logger
	t.working.Lock()
	defer t.working.Unlock()
	err := ErrClosed
	if !t.closed {
		err = s.attach(t)
	}
	close(attached)
	for errors.Is(err, ErrUnavailable) && sleep(s.life, rejoinPause) == nil {
		err = s.attach(t)
	}
	if err == nil {
		(&spiller{session: s, disk: t.Disk}).run()
	} else if s.life.Err() == nil {
		log.Warn("going on without the disk tier", "error", err)
	}
}

func (s *session) attach(t *tier) error {
	id, err := t.Join(s.ref.Cluster)
	if err != nil {
		return err
	}
	described := &pb.Segment{Region: id, Size: uint64(t.Limit()), Address: s.client.Name(), Host: thisHost()}
	return s.client.link.Control(s.life, func(ctx context.Context, master pb.ControlClient) error {
		_, err := master.AttachDisk(ctx, &pb.MountRequest{Session: s.ref, Segment: described})
		return err
	})
}

// startTier waits only so long that a hung disk does not cost the session.
func (s *session) startTier() {
	attached := make(chan struct{})
	go s.runTier(attached)
	select {
	case <-attached:
	case <-time.After(rejoinPause):
	}
}
