package client

import (
	"errors"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

const (
	// While a disk is idle, the pause between its polls of the master grows from the first of these to the
	// second.
	minPollPause = 2 * time.Millisecond
	maxPollPause = 250 * time.Millisecond
	// failurePause is how long a disk that has failed is left alone.
	failurePause = 10 * time.Second
	recordsPage  = 1024
)

var errNoSource = errors.New("a value could not be read from memory")

// spiller writes values to a holder's disk and drops them from it, as the master orders. It does one thing at
// a time, so whenever it polls, the master has been told of all that the disk has.
type spiller struct {
	*session
	disk *disk.Disk

	// checked is how far the disk's records have been compared with the master's, or nil when all have.
	checked    *disk.Record
	term, gaps uint64
	failedAt   time.Time
}

func (sp *spiller) run() {
	for pause := time.Duration(0); sys.Sleep(sp.life, pause) == nil; {
		busy, err := sp.step()
		pause = min(maxPollPause, pause+pause/4+minPollPause)
		if busy && err == nil {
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
	poll := &wire.DiskPoll{Failing: time.Since(sp.failedAt) < failurePause, TakesMoves: true}
	if sp.checked != nil && !poll.Failing {
		page, err := sp.disk.Records(*sp.checked, recordsPage)
		if err != nil {
			return false, err
		}
		poll.Check, sp.checked = recordsOf(page), nil
		if len(page) == recordsPage {
			sp.checked = &page[recordsPage-1]
		}
	}
	work, err := sp.client.masters.PollDisk(sp.life, sp.ref, poll)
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

func recordsOf(records []disk.Record) *wire.Records {
	packed := &wire.Records{Keys: &wire.Keys{}}
	for _, r := range records {
		packed.Keys.Append(r.Key)
		packed.Versions, packed.Files = append(packed.Versions, r.Version), append(packed.Files, r.File)
	}
	return packed
}

// spill writes values to the disk and reports them. It needs no read window: the master accepts a record only
// if the value still has the replica that was read.
func (sp *spiller) spill(work *wire.DiskWork) error {
	objects, r, decoder := make([]wire.Object, work.Keys.Len()), wire.NewReader(work.Objects), wire.ObjectDecoder{}
	for i := range objects {
		objects[i] = decoder.Object(&r)
	}
	if r.Err() != nil {
		return errBadReply
	}
	t, err := sp.covering(sp.life, len(objects), func(i int) *wire.Object { return &objects[i] })
	if err != nil {
		return err
	}
	var values []disk.Value
	var sources []source
	var total int64
	for i, key := range work.Keys.All() {
		if from, ok := t.choose(&objects[i], 0, nil); ok {
			values, sources = append(values, disk.Value{Key: key, Version: from.Version, Size: int64(from.Size())}), append(sources, from)
			total += int64(from.Size())
		}
	}
	if values == nil {
		return errNoSource
	}
	if err := sp.makeRoom(total); err != nil {
		return err
	}
	lacking := map[uint64]bool{} // the versions that another disk could not give
	file, err := sp.disk.Append(values, func(parts []disk.Part) error {
		reads := transfer{topology: t, expected: len(parts)}
		for _, p := range parts {
			reads.read(sources[p.Index], uint64(p.Offset), p.Into)
		}
		if reads.run(sp.life, sp.session, transport.Read) != nil {
			return errNoSource
		}
		for _, m := range reads.moves {
			if m.err != nil && !m.holder.disk {
				return errNoSource
			}
			for _, want := range m.wants {
				lacking[want.Version] = lacking[want.Version] || m.err != nil || m.missing[want.Version]
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Invariant: a record whose bytes did not all come is never reported. It has a right checksum of
	// wrong bytes. See TestARetiringDiskPassesOnNoDamagedValue.
	var records, unread []disk.Record
	sourceOf := map[uint64]uint64{}
	for i, v := range values {
		if record := (disk.Record{File: file, Version: v.Version, Key: v.Key}); lacking[v.Version] {
			unread = append(unread, record)
		} else {
			records, sourceOf[v.Version] = append(records, record), sources[i].replica.ID
		}
	}
	refused, err := sp.report(records, func(spilled *wire.Records) *wire.Change {
		for _, version := range spilled.Versions {
			spilled.Sources = append(spilled.Sources, sourceOf[version])
		}
		return &wire.Change{Spilled: spilled}
	})
	return errors.Join(err, sp.disk.Drop(append(refused, unread...)))
}

// makeRoom evicts the oldest files. It tells the master first, so that the master never offers a copy that has
// gone.
func (sp *spiller) makeRoom(bytes int64) error {
	for sp.disk.Crowded(bytes) {
		for after := (disk.Record{}); ; {
			page, err := sp.disk.Oldest(after, recordsPage)
			if err == nil {
				_, err = sp.report(page, func(leaving *wire.Records) *wire.Change { return &wire.Change{Unspilled: leaving} })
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
func (sp *spiller) report(records []disk.Record, change func(*wire.Records) *wire.Change) (refused []disk.Record, err error) {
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
			if wire.Status(status) == wire.Status_STATUS_AGAIN {
				again = append(again, records[i])
			} else if wire.Status(status) != wire.Status_STATUS_OK {
				refused = append(refused, records[i])
			}
		}
		records = again
	}
	return refused, nil
}
