package disk

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/observe"
)

// Pebble meets a failing disk with a panic, a Fatalf that must not return, or
// retries without pause or end. A holder must outlive its disk, so this file
// turns each into an error or a slow retry.

const (
	indexFolder = "index"
	// damagedFile, in that folder, says that a part of the index could not be read.
	damagedFile = "damaged"
	retryPause  = time.Second

	memTablesPerLimit        = 256
	minMemTable, maxMemTable = 128 << 10, 4 << 20
)

var errStuck = errors.New("its index has failed; restart the holder once the disk is sound")

// openIndex starts a new index if the old one is damaged. Join then drops the files.
func openIndex(dir string, limit int64, log *slog.Logger) (*index, error) {
	dir = filepath.Join(dir, indexFolder)
	x, err := tryIndex(dir, limit, log)
	if err == nil {
		return x, nil
	}
	if errors.As(err, new(*os.PathError)) && !errors.Is(err, os.ErrNotExist) || errors.Is(err, errStuck) || errors.Is(err, unix.ENOSPC) {
		return nil, err // It is the file system that fails.
	}
	log.Warn("the disk tier's index is damaged, so the tier starts empty", "folder", dir, "error", err)
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	return tryIndex(dir, limit, log)
}

func tryIndex(dir string, limit int64, log *slog.Logger) (*index, error) {
	mark := filepath.Join(dir, damagedFile)
	if _, err := os.Stat(mark); err == nil {
		return nil, errors.New("a part of it could not be read")
	}
	x := &index{}
	x.working, x.giveUp = context.WithCancelCause(context.Background())
	logger := observe.PebbleLogger{Log: log, Name: "disk index", Fail: x.fail}
	var opened atomic.Bool
	options := &pebble.Options{
		// Named, since raising it is a change of stored format.
		FormatMajorVersion: pebble.FormatWALSyncChunks,
		// Pebble keeps a few logs of this size, which count against the limit.
		MemTableSize: uint64(min(max(limit/memTablesPerLimit, minMemTable), maxMemTable)),
		Logger:       logger,
		EventListener: &pebble.EventListener{
			BackgroundError: func(err error) {
				if !opened.Load() && !pebble.IsCorruptionError(err) {
					logger.Fatalf("%v", err) // Open would wait for its flush to succeed.
				}
				log.Error("the disk tier's index fails; check the disk", "folder", dir, "error", err)
				time.Sleep(retryPause)
			},
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				log.Error("the disk tier's index is damaged; restart the holder, whose tier then starts empty",
					"folder", dir, "error", errors.Join(info.Details, os.WriteFile(mark, nil, 0o600)))
			},
		},
	}
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	err := x.guard(func() (err error) {
		x.db, err = pebble.Open(dir, options)
		return err
	})
	if opened.Store(true); err != nil {
		return nil, err
	}
	if _, _, err = x.identity(); err != nil {
		return nil, errors.Join(err, x.close())
	}
	return x, nil
}

func (x *index) fail(cause error) { x.giveUp(fmt.Errorf("%w: %w", errStuck, cause)) }

// guard makes a call that writes, and leaves it behind if Pebble gives up.
func (x *index) guard(call func() error) error {
	done := make(chan error, 1)
	if x.working.Err() == nil {
		go func() {
			defer func() {
				if cause := recover(); cause != nil {
					x.fail(fmt.Errorf("%v", cause))
				}
			}()
			done <- call()
		}()
	}
	select {
	case err := <-done:
		return err
	case <-x.working.Done():
		return context.Cause(x.working)
	}
}

func (x *index) close() error { return x.guard(x.db.Close) }

// write syncs, since Pebble would otherwise keep the batch within the process.
func (x *index) write(fill func(*pebble.Batch) error) error {
	batch := x.db.NewBatch()
	if err := fill(batch); err != nil {
		return errors.Join(err, batch.Close())
	}
	return x.guard(func() error { return errors.Join(batch.Commit(pebble.Sync), batch.Close()) })
}
