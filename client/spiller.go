package client

import (
	"errors"
	"slices"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
)

const (
	// An idle disk polls the master ever more seldom, between these two.
	minPollPause = 2 * time.Millisecond
	maxPollPause = 250 * time.Millisecond
	// failurePause is how long a disk that has failed is left alone.
	failurePause = 10 * time.Second
	recordsPage  = 1024
)

var errNoSource = errors.New("a value could not be read from memory")

// spiller keeps a holder's disk as the master wants it. It does one thing at a
// time, so the master has heard of all that the disk has whenever it is polled.
type spiller struct {
	*session
	disk *disk.Disk

	// checked is how far the disk's records have been compared with the master's, or nil when all have.
	checked    *disk.Record
	term, gaps uint64
	failedAt   time.Time
}

func (sp *spiller) run() {
	for pause := time.Duration(0); sleep(sp.life, pause) == nil; {
		busy, err := sp.step()
		if pause = min(maxPollPause, pause+pause/4+minPollPause); busy && err == nil {
			pause = 0
		}
		if err == nil || sp.life.Err() != nil {
			continue
		}
		sp.checked = &disk.Record{} // The failure may have left records that the master lacks.
		if !errors.Is(err, ErrUnavailable) && !errors.Is(err, masterlink.ErrNoSession) && !errors.Is(err, errNoSource) {
			sp.failedAt, pause = time.Now(), minPollPause
			sp.client.config.Logger.Warn("the disk tier fails, so values are evicted without it; check the disk and its free space",
				"folder", sp.disk.Dir(), "next_try_in", failurePause, "error", err)
		}
	}
}

func (sp *spiller) step() (busy bool, err error) {
	poll := &pb.DiskPoll{Failing: time.Since(sp.failedAt) < failurePause}
	if sp.checked != nil && !poll.Failing {
		page, err := sp.disk.Records(*sp.checked, recordsPage)
		if err != nil {
			return false, err
		}
		if poll.Check, sp.checked = recordsOf(page), nil; len(page) == recordsPage {
			sp.checked = &page[recordsPage-1]
		}
	}
	work, err := sp.client.link.PollDisk(sp.life, sp.ref, poll)
	if err != nil {
		return false, err
	}
	if work.Check() != nil {
		return false, errBadReply
	}
	if work.GetTerm() != sp.term || work.GetGaps() != sp.gaps {
		sp.checked, sp.term, sp.gaps = &disk.Record{}, work.GetTerm(), work.GetGaps()
	}
	if poll.Failing {
		return false, nil
	}
	var drops []disk.Record
	for i, file := range work.GetDrop().GetFiles() {
		drops = append(drops, disk.Record{File: file, Version: work.Drop.Versions[i]})
	}
	if err = sp.disk.Drop(drops); err == nil && work.GetKeys().Len() > 0 {
		err = sp.spill(work)
	}
	return sp.checked != nil || drops != nil || work.GetKeys().Len() > 0, err
}

func recordsOf(records []disk.Record) *pb.Records {
	packed := &pb.Records{Keys: &pb.Keys{}}
	for _, r := range records {
		packed.Keys.Append(r.Key)
		packed.Versions, packed.Files = append(packed.Versions, r.Version), append(packed.Files, r.File)
	}
	return packed
}

// spill writes values and reports them. It needs no read window: the master
// takes a record only if the replica that was read still stands.
func (sp *spiller) spill(work *pb.DiskWork) error {
	objects, r, decoder := make([]object.Object, work.Keys.Len()), codec.NewReader(work.Objects), object.Decoder{}
	for i := range objects {
		objects[i] = decoder.Object(&r)
	}
	if r.Err() != nil {
		return errBadReply
	}
	t, err := sp.covering(sp.life, len(objects), func(i int) *object.Object { return &objects[i] })
	if err != nil {
		return err
	}
	var values []disk.Value
	var sources []object.Replica
	var total int64
	for i, key := range work.Keys.All() {
		if source, ok := t.nearest(objects[i].Replicas, 0, nil); ok {
			values, sources = append(values, disk.Value{Key: key, Version: objects[i].Version, Size: int64(source.Size())}), append(sources, source)
			total += int64(source.Size())
		}
	}
	if values == nil {
		return errNoSource
	}
	if err := sp.makeRoom(total); err != nil {
		return err
	}
	file, err := sp.disk.Append(values, func(parts []disk.Part) error {
		reads := transfer{topology: t, expected: len(parts)}
		for _, p := range parts {
			reads.add(sources[p.Index], uint64(p.Offset), p.Into)
		}
		if reads.run(sp.life, sp.session, (*engine.Peer).Read) != nil || reads.failed != nil {
			return errNoSource
		}
		return nil
	})
	if err != nil {
		return err
	}
	records, sourceOf := make([]disk.Record, len(values)), map[uint64]uint64{}
	for i, v := range values {
		records[i], sourceOf[v.Version] = disk.Record{File: file, Version: v.Version, Key: v.Key}, sources[i].ID
	}
	refused, err := sp.report(records, func(spilled *pb.Records) *pb.Change {
		for _, version := range spilled.Versions {
			spilled.Sources = append(spilled.Sources, sourceOf[version])
		}
		return &pb.Change{Spilled: spilled}
	})
	return errors.Join(err, sp.disk.Drop(refused))
}

// makeRoom evicts the oldest files. The master hears first, so that it never offers what has gone.
func (sp *spiller) makeRoom(bytes int64) error {
	for sp.disk.Crowded(bytes) {
		for after := (disk.Record{}); ; {
			page, err := sp.disk.Oldest(after, recordsPage)
			if err == nil {
				_, err = sp.report(page, func(leaving *pb.Records) *pb.Change { return &pb.Change{Unspilled: leaving} })
			}
			if err != nil {
				return err
			}
			if len(page) < recordsPage {
				break
			}
			after = page[recordsPage-1]
		}
		if err := sp.disk.DropOldest(); err != nil {
			return err
		}
	}
	return nil
}

// report tells the master of records until it has decided on each, and returns those that it refused.
func (sp *spiller) report(records []disk.Record, change func(*pb.Records) *pb.Change) (refused []disk.Record, err error) {
	for records = slices.Clone(records); len(records) > 0; {
		outcome, err := sp.change(sp.life, change(recordsOf(records)))
		if err == nil && len(outcome.Recorded) != len(records) {
			err = errBadReply
		}
		if err != nil {
			return refused, err
		}
		again := records[:0]
		for i, status := range outcome.Recorded {
			if pb.Status(status) == pb.Status_STATUS_AGAIN {
				again = append(again, records[i])
			} else if pb.Status(status) != pb.Status_STATUS_OK {
				refused = append(refused, records[i])
			}
		}
		records = again
	}
	return refused, nil
}
