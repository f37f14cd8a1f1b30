package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

// uploadLimit is how long an upload may last. It is then aborted, in case its caller has forgotten it.
const uploadLimit = 10 * time.Minute

var (
	errUploadOver = fmt.Errorf("%w: the upload has been committed or aborted, or has outlasted %v; start another",
		ErrInvalid, uploadLimit)
	errUploadLost = fmt.Errorf("%w: the upload has lost its space; start it again", ErrTransfer)

	zeros [256 << 10]byte
)

// UploadItem is a value that will be written in ranges.
type UploadItem struct {
	Key   string
	Size  int64
	Group string
}

// Upload is a value that has its space, and is not stored until it is committed.
// It takes no checksum, and is aborted ten minutes after its start. Writes to it may be concurrent.
//
// Invariant: an upload's space is neither committed nor given back while a write is in flight, nor given back
// before the holder has cut off a write that failed. Those bytes could otherwise land in another value. See
// TestSpaceOfAnUploadWaitsForItsWrites.
type Upload struct {
	session *session
	item    Item
	size    uint64
	options *PutOptions
	// avoid has the holders that failed while the upload started. They may have an earlier value of its key,
	// so the commit names them to the master, which then replaces that value.
	avoid   []wire.SegmentID
	writing sync.WaitGroup

	mu       sys.Mutex
	over     bool
	timer    *time.Timer
	replicas []wire.Replica // those that got every write; the slice is replaced, never changed
	dropped  []uint64
	failed   []*move
	written  []stretch
}

type stretch struct{ start, end uint64 }

// UploadWrite puts Slices[i] at Offsets[i] of an upload's value.
type UploadWrite struct {
	Upload  *Upload
	Slices  [][]byte
	Offsets []int64
}

// StartUploads reserves space, and returns an upload or an error for each item.
// Until an upload ends, or for 30 seconds, its key reads as ErrNotReady and gives
// other uploads ErrExists. A put of the key still succeeds, and then wins.
func (c *Client) StartUploads(ctx context.Context, uploadItems []UploadItem, options PutOptions) ([]*Upload, []error) {
	uploads, errs, items := make([]*Upload, len(uploadItems)), make([]error, len(uploadItems)), make([]Item, len(uploadItems))
	check := func(i int) error {
		items[i] = Item{Key: strings.Clone(uploadItems[i].Key), Group: strings.Clone(uploadItems[i].Group)}
		return cmp.Or(options.check(), items[i].check(uint64(max(0, uploadItems[i].Size))))
	}
	kept := options
	kept.PreferredSegments = nil
	c.inBatches(ctx, len(items), check, func(i int, err error) { errs[i] = err },
		func(s *session, batch []int) (left []int, err error) {
			w := writer{session: s, items: items, options: &options, errs: errs, uploading: true, ifKept: ErrExists}
			// A reservation overlooks the values on the holders that it avoids, so those on slow ones are looked for first.
			shunning := w.shunned() != nil
			for _, i := range batch {
				w.pending = append(w.pending, write{index: i, size: uint64(uploadItems[i].Size), kept: shunning})
			}
			err = w.confirmKept(ctx)
			for len(w.pending) > 0 && err == nil {
				var mustWait bool
				if mustWait, err = w.reserve(ctx); err == nil {
					err = w.confirmKept(ctx)
				}
				if mustWait && err == nil {
					err = w.awaitSpace(ctx)
				}
				w.pending = slices.DeleteFunc(w.pending, func(p write) bool {
					if p.replicas != nil {
						uploads[p.index] = s.newUpload(items[p.index], p.replicas, &kept, w.failures.segments)
					}
					return p.done || p.replicas != nil
				})
			}
			return w.unfinished(), err
		})
	return uploads, errs
}

func (s *session) newUpload(item Item, replicas []wire.Replica, options *PutOptions, avoid []wire.SegmentID) *Upload {
	u := &Upload{session: s, item: item, size: replicas[0].Size(), options: options, avoid: avoid, replicas: replicas}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.timer = time.AfterFunc(uploadLimit, u.abort)
	return u
}

// WriteUploads does the writes, and returns a result for each. An upload goes on
// as long as one of its replicas has had every write.
func (c *Client) WriteUploads(ctx context.Context, writes []UploadWrite) []Result {
	results := make([]Result, len(writes))
	c.inBatches(ctx, len(writes), func(i int) error { return writes[i].check() }, func(i int, err error) { results[i].Err = err },
		func(s *session, batch []int) ([]int, error) {
			var entered []int
			for _, i := range batch {
				if results[i].Err = writes[i].Upload.enter(s); results[i].Err == nil {
					defer writes[i].Upload.writing.Done()
					entered = append(entered, i)
				}
			}
			t, err := s.writeRanges(ctx, writes, entered)
			if err != nil {
				return entered, err
			}
			for _, i := range entered {
				if len(writes[i].Upload.standing()) == 0 {
					results[i].Err = cmp.Or(t.fault(writes[i].Slices), errUploadLost)
				} else {
					results[i].N = int64(totalLength(writes[i].Slices))
				}
			}
			return nil, nil
		})
	return results
}

func (w *UploadWrite) check() error {
	switch {
	case w.Upload == nil:
		return errUploadOver
	case len(w.Offsets) != len(w.Slices):
		return fmt.Errorf("%w: a write has %d offsets for %d slices; give one each", ErrInvalid, len(w.Offsets), len(w.Slices))
	}
	return checkRanges(w.Slices, w.Offsets, w.Upload.size)
}

func (u *Upload) enter(s *session) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.over:
		return errUploadOver
	case u.session != s:
		return errUploadLost
	}
	u.writing.Add(1)
	return nil
}

func (u *Upload) standing() []wire.Replica {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.replicas
}

// writeRanges does the writes whose indexes are in some. A replica that misses a write is dropped from its
// upload. So a slow holder is waited for: concurrent writes might each leave another, and keep none.
func (s *session) writeRanges(ctx context.Context, writes []UploadWrite, some []int) (t transfer, err error) {
	if t.topology, err = s.coveringSpace(ctx, len(some), func(j int) []wire.Replica { return writes[some[j]].Upload.standing() }); err != nil {
		return t, err
	}
	var skipped []uint64
	for _, i := range some {
		for _, replica := range writes[i].Upload.standing() {
			if !t.topology.usable(replica) {
				skipped = append(skipped, replica.ID)
				continue
			}
			for k, local := range writes[i].Slices {
				t.add(replica, uint64(writes[i].Offsets[k]), local)
			}
		}
	}
	err = t.run(ctx, s, transport.Write)
	s.client.meter.countTransfer(&t, true)
	for _, i := range some {
		writes[i].Upload.note(&writes[i], &t, skipped)
	}
	return t, err
}

func (u *Upload) note(w *UploadWrite, t *transfer, skipped []uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for k, local := range w.Slices {
		next := stretch{uint64(w.Offsets[k]), uint64(w.Offsets[k]) + uint64(len(local))}
		if n := len(u.written); n > 0 && u.written[n-1].end == next.start {
			u.written[n-1].end = next.end
		} else {
			u.written = append(u.written, next)
		}
	}
	faulted := t.fault(w.Slices) != nil
	if t.failed == nil && skipped == nil && !faulted {
		return
	}
	u.failed = append(u.failed, t.failed...)
	u.replicas = slices.DeleteFunc(slices.Clone(u.replicas), func(replica wire.Replica) bool {
		missed := faulted || !t.moved(replica) || slices.Contains(skipped, replica.ID)
		if missed {
			u.dropped = append(u.dropped, replica.ID)
		}
		return missed
	})
}

// end waits for the writes in flight. It reports false if the upload had ended before.
func (u *Upload) end() bool {
	if u == nil {
		return false
	}
	u.mu.Lock()
	first := !u.over
	u.over = true
	u.timer.Stop()
	u.mu.Unlock()
	u.writing.Wait()
	return first
}

// giveBack releases the space that an ended upload still has.
func (u *Upload) giveBack() {
	u.session.stash.releaseReplicas(u.replicas)
	if u.dropped != nil {
		go u.session.releaseOnceSettled(u.failed, u.dropped)
	}
}

func (u *Upload) abort() {
	if u.end() {
		u.giveBack()
	}
}

// gaps returns a write of zeros to all that an ended upload has not written. Those bytes would otherwise show
// the value that had the space before.
func (u *Upload) gaps() UploadWrite {
	w, at := UploadWrite{Upload: u}, uint64(0)
	slices.SortFunc(u.written, func(a, b stretch) int { return cmp.Compare(a.start, b.start) })
	for _, next := range append(u.written, stretch{u.size, u.size}) {
		for ; at < next.start; at = min(next.start, at+uint64(len(zeros))) {
			w.Slices, w.Offsets = append(w.Slices, zeros[:min(next.start-at, uint64(len(zeros)))]), append(w.Offsets, int64(at))
		}
		at = max(at, next.end)
	}
	return w
}

// CommitUploads ends the uploads and stores their values, with zeros wherever
// nothing was written. It returns an error or nil for each, as PutBatch does.
func (c *Client) CommitUploads(ctx context.Context, uploads []*Upload) []error {
	errs, items, fills := make([]error, len(uploads)), make([]Item, len(uploads)), make([]UploadWrite, len(uploads))
	defer c.meter.countPuts(time.Now(), errs)
	end := func(i int) error {
		if !uploads[i].end() {
			return errUploadOver
		}
		items[i], fills[i] = uploads[i].item, uploads[i].gaps()
		return nil
	}
	c.inBatches(ctx, len(uploads), end, func(i int, err error) { errs[i] = err },
		func(s *session, batch []int) (left []int, err error) {
			batch = slices.DeleteFunc(batch, func(i int) bool {
				if uploads[i].session != s {
					errs[i] = errUploadLost
				}
				return errs[i] != nil
			})
			_, err = s.writeRanges(ctx, fills, batch)
			for len(batch) > 0 && err == nil {
				// A commit has one set of options.
				w := writer{session: s, items: items, options: uploads[batch[0]].options, errs: errs, uploading: true}
				for ; len(batch) > 0 && uploads[batch[0]].options.sameAs(w.options); batch = batch[1:] {
					u := uploads[batch[0]]
					w.pending = append(w.pending, write{index: batch[0], size: u.size, replicas: u.replicas, written: true})
					u.replicas = nil
					w.failures.segments = slices.Compact(slices.Sorted(slices.Values(slices.Concat(w.failures.segments, u.avoid))))
				}
				err = w.commitAll(ctx)
				left = w.unfinished()
			}
			return append(left, batch...), err
		})
	for _, fill := range fills {
		if fill.Upload != nil {
			fill.Upload.giveBack()
		}
	}
	return errs
}

// sameAs ignores the preferred segments, which a commit does not need.
func (o *PutOptions) sameAs(other *PutOptions) bool {
	return o.Replicas == other.Replicas && o.HardPin == other.HardPin && o.SoftPin == other.SoftPin &&
		o.SoftPinTTL == other.SoftPinTTL && o.Replace == other.Replace && o.EndSoftPin == other.EndSoftPin && o.Conversation == other.Conversation
}

func (w *writer) commitAll(ctx context.Context) (err error) {
	for len(w.pending) > 0 && err == nil {
		// Unlike a put, an upload cannot be placed again: its bytes are no longer at hand.
		for _, p := range w.those(func(p *write) bool { return len(p.replicas) == 0 }) {
			w.finish(p, errUploadLost)
		}
		if err = w.commit(ctx); err == nil {
			err = w.confirmKept(ctx)
		}
		w.pending = slices.DeleteFunc(w.pending, func(p write) bool { return p.done })
	}
	return err
}

// AbortUploads ends the uploads that have not ended, and gives their space back.
// After an error the space follows as soon as a master answers.
func (c *Client) AbortUploads(ctx context.Context, uploads []*Upload) error {
	for _, u := range uploads {
		u.abort()
	}
	return c.inSession(ctx, func(s *session) error { return s.sendReleases(ctx) })
}
