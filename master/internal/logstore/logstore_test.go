package logstore

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"
)

func open(t *testing.T, fs vfs.FS) *Store {
	t.Helper()
	s, err := Open("log", Options{FS: fs, Fail: func(err error) { t.Error(err) }, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func entry(index uint64) *raft.Log {
	return &raft.Log{Index: index, Term: index / 3, Type: raft.LogBarrier, Data: bytes.Repeat([]byte{byte(index)}, int(index))}
}

func store(t *testing.T, s *Store, first, last uint64) {
	t.Helper()
	for index := first; index <= last; index++ {
		if err := s.StoreLog(entry(index)); err != nil {
			t.Fatal(err)
		}
	}
}

func wantEdges(t *testing.T, s *Store, wantFirst, wantLast uint64) {
	t.Helper()
	first, err1 := s.FirstIndex()
	last, err2 := s.LastIndex()
	if first != wantFirst || last != wantLast || err1 != nil || err2 != nil {
		t.Fatalf("the log is %d to %d (%v, %v), want %d to %d", first, last, err1, err2, wantFirst, wantLast)
	}
}

func TestStoreGetAndDelete(t *testing.T) {
	s := open(t, vfs.NewMem())
	wantEdges(t, s, 0, 0)
	store(t, s, 1, 300)
	if err := errors.Join(s.DeleteRange(1, 99), s.DeleteRange(290, 300)); err != nil {
		t.Fatal(err)
	}
	wantEdges(t, s, 100, 289)
	var got raft.Log
	if err := s.GetLog(257, &got); err != nil || !reflect.DeepEqual(&got, entry(257)) {
		t.Fatalf("got %v, %v", got, err)
	}
	if err := s.GetLog(99, &got); !errors.Is(err, raft.ErrLogNotFound) {
		t.Fatalf("a deleted entry gave %v", err)
	}
}

func TestWhatOutlivesTheProcessAndTheHost(t *testing.T) {
	fs := vfs.NewCrashableMem()
	// A killed process loses nothing that the kernel has; a host loses what was not synced.
	kill := func() *Store {
		return open(t, fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))}))
	}
	powerLoss := func() *Store { return open(t, fs.CrashClone(vfs.CrashCloneCfg{})) }

	s := open(t, fs)
	store(t, s, 1, 10)
	wantEdges(t, powerLoss(), 1, 10)

	s.SkipSyncs()
	store(t, s, 11, 20)
	wantEdges(t, kill(), 1, 20)
	wantEdges(t, powerLoss(), 1, 10)

	if err := s.Sync(); err != nil {
		t.Fatal(err)
	}
	store(t, s, 21, 30)
	wantEdges(t, powerLoss(), 1, 30)
}

func TestSyncCoversTheTablesWrittenWithoutSyncs(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := open(t, fs)
	s.SkipSyncs()
	for first := uint64(1); first < 30; first += 10 {
		store(t, s, first, first+9)
		if err := s.db.Flush(); err != nil {
			t.Fatal(err)
		}
	}
	killed := fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
	wantEdges(t, open(t, killed), 1, 30)
	if err := s.Sync(); err != nil {
		t.Fatal(err)
	}
	wantEdges(t, open(t, fs.CrashClone(vfs.CrashCloneCfg{})), 1, 30)
}

func TestTheMarkShowsALostTailButNotADeletedOne(t *testing.T) {
	fs := vfs.NewCrashableMem()
	s := open(t, fs)
	store(t, s, 1, 20)
	if err := errors.Join(s.mark.file.Sync(), s.DeleteRange(11, 20)); err != nil {
		t.Fatal(err)
	}
	wantEdges(t, open(t, fs.CrashClone(vfs.CrashCloneCfg{})), 1, 10)

	// Damage takes the last entry, and leaves the mark.
	store(t, s, 11, 12)
	if err := errors.Join(s.mark.file.Sync(), s.db.Delete(key(12), pebble.Sync)); err != nil {
		t.Fatal(err)
	}
	_, err := Open("log", Options{FS: fs.CrashClone(vfs.CrashCloneCfg{}), Logger: slog.New(slog.DiscardHandler)})
	if err == nil || !strings.Contains(err.Error(), "12 entries were written, and it ends after 11") {
		t.Fatalf("got %v", err)
	}
}
