package client

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

const (
	// spaceWait is how long a put waits, without progress, for space that the
	// master expects to come free.
	spaceWait     = 2 * time.Second
	maxSpacePause = 50 * time.Millisecond
	// maxPlacements is how often a value is placed anew after its holders failed.
	maxPlacements = 4
)

// writer takes one batch through reserve, write and commit, in rounds until each
// value is stored or has failed.
type writer struct {
	*session
	items    []Item
	options  *PutOptions
	errs     []error
	pending  []write
	failures failures
	began    time.Time
	// uploading is set when the caller does the writing, between reserve and commit.
	uploading bool
	// ifKept is the result for a key that keeps an earlier value.
	ifKept error
	// lastResort is set once only slow holders can have room.
	lastResort bool
	waited     time.Duration // time spent waiting for space since a value was last finished
	// spilling is set while the put waits for victims to be written to a disk. spillWait is how long it has
	// done so in all.
	spilling  bool
	spillWait time.Duration
}

// write is a value on its way.
type write struct {
	index      int
	size       uint64
	checksum   uint32
	replicas   []wire.Replica // its reservations; nil until it has some
	written    bool
	kept       bool // the master says that the key has a value; see confirmKept
	done       bool
	placements int
}

// put stores a batch, and returns the items that an error left unfinished.
func (w *writer) put(ctx context.Context, batch []int) (left []int, err error) {
	w.pending = make([]write, len(batch))
	for j, i := range batch {
		w.pending[j] = write{index: i, size: totalLength(w.items[i].Slices)}
		if w.client.config.Checksum {
			if w.pending[j].checksum, err = checksum(w.items[i].Slices, w.pending[j].size); errors.Is(err, ErrInvalid) {
				w.finish(&w.pending[j], err)
			} else if err != nil {
				return batch, err
			}
		}
	}
	w.pending, err = slices.DeleteFunc(w.pending, func(p write) bool { return p.done }), nil
	w.began = time.Now()
	w.stash.take(w.topology.Load(), w.options, w.pending, w.began)
	for len(w.pending) > 0 && err == nil {
		before := len(w.pending)
		var mustWait bool
		if mustWait, err = w.reserve(ctx); err == nil {
			err = w.write(ctx)
		}
		if err == nil {
			err = w.commit(ctx)
		}
		if err == nil {
			err = w.confirmKept(ctx)
		}
		w.pending = slices.DeleteFunc(w.pending, func(p write) bool { return p.done })
		if len(w.pending) < before {
			w.waited = 0
		} else if mustWait && err == nil {
			err = w.awaitSpace(ctx)
		}
	}
	return w.unfinished(), err
}

// unfinished gives up the pending values' space, and returns their items.
func (w *writer) unfinished() (left []int) {
	for _, p := range w.pending {
		w.stash.releaseReplicas(p.replicas)
		left = append(left, p.index)
	}
	return left
}

func (w *writer) awaitSpace(ctx context.Context) error {
	if w.spilling {
		pause := min(w.spillWait/8+time.Millisecond, maxSpacePause)
		w.spillWait += pause
		return sys.Sleep(ctx, pause)
	}
	w.stash.expire(time.Now().Add(time.Hour)) // This client's own stash may have the space.
	pause := min(w.waited+time.Millisecond, maxSpacePause)
	w.waited += pause
	return sys.Sleep(ctx, pause)
}

func (w *writer) finish(p *write, err error) { w.errs[p.index], p.done, p.replicas = err, true, nil }

func (w *writer) those(match func(*write) bool) []*write {
	var matching []*write
	for j := range w.pending {
		if p := &w.pending[j]; !p.done && match(p) {
			if matching == nil {
				matching = make([]*write, 0, len(w.pending)-j)
			}
			matching = append(matching, p)
		}
	}
	return matching
}

func (w *writer) keys(writes []*write) *wire.Keys {
	return wire.NewKeys(len(writes), func(j int) string { return w.items[writes[j].index].Key })
}

// shunned lists the slow segments, unless they are needed. Unlike those that are down, they are named only
// when space is reserved: their values are within reach, and a commit must not replace them.
func (w *writer) shunned() []wire.SegmentID {
	if w.lastResort {
		return nil
	}
	return w.topology.Load().slow()
}

func (w *writer) request(writes []*write, shunned []wire.SegmentID) *wire.Reserve {
	request := &wire.Reserve{Sizes: make([]uint64, len(writes)), Replicas: uint32(w.options.Replicas),
		Preferred: w.options.PreferredSegments, Avoid: append(w.topology.Load().avoid(w.failures.segments), shunned...)}
	for j, p := range writes {
		request.Sizes[j] = p.size
	}
	return request
}

// grants returns the replicas granted for each size, or nil.
func grants(outcome *wire.Outcome) ([][]wire.Replica, error) {
	granted := make([][]wire.Replica, len(outcome.Reserved))
	r, decoder := wire.NewReader(outcome.Grants), wire.NewObjectDecoder(len(granted))
	for j, status := range outcome.Reserved {
		if wire.Status(status) == wire.Status_STATUS_OK {
			granted[j] = decoder.Replicas(&r)
		}
	}
	if r.Err() != nil {
		return nil, errBadReply
	}
	return granted, nil
}

// reserve asks for space for the values that have none, and reports whether some must wait for it.
func (w *writer) reserve(ctx context.Context) (mustWait bool, err error) {
	writes := w.those(func(p *write) bool { return p.replicas == nil })
	if writes == nil {
		return false, nil
	}
	w.client.expectCalls()
	shunned := w.shunned()
	request := w.request(writes, shunned)
	request.Keys, request.Replace, request.Claim = w.keys(writes), w.options.Replace, w.uploading
	request.LastTry = w.waited >= spaceWait
	request.SpillWaitNs, w.spilling = int64(w.spillWait), false
	outcome, err := w.change(ctx, &wire.Change{Reserve: request})
	if err != nil {
		return false, err
	}
	granted, err := grants(outcome)
	if err != nil {
		return false, err
	}
	for j, p := range writes {
		switch status := wire.Status(outcome.Reserved[j]); {
		case status == wire.Status_STATUS_OK:
			p.replicas = granted[j]
		case status == wire.Status_STATUS_AGAIN:
		case status == wire.Status_STATUS_SPILLING:
			mustWait, w.spilling = true, true
		case status == wire.Status_STATUS_EXISTS:
			p.kept = true
		case status == wire.Status_STATUS_WAIT && !request.LastTry:
			mustWait = true
		case status != wire.Status_STATUS_WAIT && status != wire.Status_STATUS_NO_SPACE:
			w.finish(p, statusError(outcome.Reserved[j]))
		case shunned != nil:
			w.lastResort, w.waited = true, 0
		default:
			w.finish(p, w.noSpace(p.size, len(request.Avoid)))
		}
	}
	return mustWait, nil
}

func (w *writer) noSpace(size uint64, avoided int) error {
	t := w.topology.Load()
	switch {
	case w.failures.cause != nil:
		return fmt.Errorf("%w, and no other holder has room: %w", ErrTransfer, w.failures.cause)
	case t.capacity == 0:
		return fmt.Errorf("%w: no segment is mounted; start mooncake_client, or give a client a segment", ErrNoSpace)
	case size > t.capacity:
		return fmt.Errorf("%w: the value has %s and the whole pool %s; mount more memory",
			ErrNoSpace, setting.FormatSize(int64(size)), setting.FormatSize(int64(t.capacity)))
	case avoided > 0:
		return fmt.Errorf("%w: %d of its %d holders do not answer; check them and the network", ErrNoSpace, avoided, len(t.ordered))
	}
	return fmt.Errorf("%w: what it holds is leased, pinned or being written; try again later, or mount more memory", ErrNoSpace)
}

// write copies the values that have space. Each keeps the replicas that got through.
func (w *writer) write(ctx context.Context) (err error) {
	writes := w.those(func(p *write) bool { return p.replicas != nil && !p.written })
	t := transfer{}
	if t.topology, err = w.coveringSpace(ctx, len(writes), func(j int) []wire.Replica { return writes[j].replicas }); err != nil {
		return err
	}
	t.mayDetour = !w.lastResort && w.failures.mayDetour()
	for _, p := range writes {
		t.expected += len(p.replicas) * len(w.items[p.index].Slices)
	}
	for _, p := range writes {
		p.replicas = slices.DeleteFunc(p.replicas, func(replica wire.Replica) bool {
			usable := t.topology.usable(replica)
			if usable {
				t.addWhole(replica, w.items[p.index].Slices)
			} else {
				w.stash.release(replica.ID)
			}
			return !usable
		})
	}

	err = t.run(ctx, w.session, transport.Write)
	w.client.meter.countTransfer(&t, true)
	w.failures.note(t.failed)
	t.recycle()
	var tainted []uint64
	for _, p := range writes {
		p.replicas = slices.DeleteFunc(p.replicas, func(replica wire.Replica) bool {
			if !t.moved(replica) {
				tainted = append(tainted, replica.ID)
			}
			return !t.moved(replica)
		})
		p.written = len(p.replicas) > 0
		if fault := t.fault(w.items[p.index].Slices); fault != nil {
			w.stash.releaseReplicas(p.replicas)
			w.finish(p, fault)
		} else if !p.written && err == nil {
			w.placeAgain(p)
		}
	}
	if tainted != nil {
		go w.releaseOnceSettled(t.failed, tainted)
	}
	return err
}

// releaseOnceSettled gives back reservations whose writes failed.
//
// Invariant: they are not given back before each holder has confirmed that those writes are cut off. Bytes
// that we gave up on may still sit in a frozen holder's socket, and would land in whatever had been given the
// space next. See TestSpaceOfAFailedWriteWaitsForTheHolder.
func (s *session) releaseOnceSettled(failed []*move, reservations []uint64) {
	for _, m := range failed {
		if !sys.UnsafeNoFence {
			m.holder.settle()
		}
	}
	if s.life.Err() == nil {
		s.stash.release(reservations...)
	}
}

func (w *writer) placeAgain(p *write) {
	p.replicas, p.written = nil, false
	p.placements++
	if p.placements < maxPlacements+w.failures.detours {
		return
	}
	err := fmt.Errorf("%w on %d holders in a row; check them and the network", ErrTransfer, maxPlacements)
	if w.failures.cause != nil {
		err = fmt.Errorf("%w: %w", err, w.failures.cause)
	}
	w.finish(p, err)
}

// commit publishes the written values. If a like batch is likely to follow, the same request reserves its
// space for the stash.
func (w *writer) commit(ctx context.Context) error {
	writes := w.those(func(p *write) bool { return p.written })
	if writes == nil {
		return nil
	}
	commit := &wire.Commit{Keys: w.keys(writes), Counts: make([]uint32, len(writes)),
		Reservations: make([]uint64, 0, len(writes)), WantedReplicas: uint32(w.options.Replicas),
		HardPin: w.options.HardPin, SoftPin: w.options.SoftPin, SoftPinNs: int64(w.options.SoftPinTTL),
		Replace: w.options.Replace, EndSoftPin: w.options.EndSoftPin, Avoid: w.topology.Load().avoid(w.failures.segments)}
	defer commit.Keys.Recycle()
	if name := w.options.Conversation; name != "" {
		commit.Conversation = crc32.ChecksumIEEE([]byte(w.client.config.Tenant + "/" + name))
	}
	for j, p := range writes {
		commit.Counts[j] = uint32(len(p.replicas))
		if w.client.config.Checksum && !w.uploading {
			commit.Checksums = append(commit.Checksums, p.checksum)
		}
		for _, replica := range p.replicas {
			commit.Reservations = append(commit.Reservations, replica.ID)
		}
	}
	if slices.ContainsFunc(writes, func(p *write) bool { return w.items[p.index].Group != "" }) {
		commit.Groups = wire.NewKeys(len(writes), func(j int) string { return w.items[writes[j].index].Group })
	}
	change := &wire.Change{Commit: commit}
	if !w.uploading && w.stash.worthRefilling(w.topology.Load(), w.options, writes) {
		change.Reserve = w.request(writes, w.shunned())
	}
	outcome, err := w.change(ctx, change)
	if err != nil {
		return err
	}
	for j, p := range writes {
		switch wire.Status(outcome.Committed[j]) {
		case wire.Status_STATUS_AGAIN:
		case wire.Status_STATUS_LOST:
			w.placeAgain(p)
		case wire.Status_STATUS_EXISTS:
			p.replicas, p.written, p.kept = nil, false, true
		default:
			w.finish(p, statusError(outcome.Committed[j]))
		}
	}
	granted, err := grants(outcome)
	if refused := w.stash.refill(w.options, granted); refused {
		w.stash.expire(w.began.Add(-crowdedIdle)) // Shapes that are out of use make room for the next batch.
	}
	return err
}
