package node

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/wire"
)

type emptyFSM struct{}

func (emptyFSM) Apply(*raft.Log) any                   { return nil }
func (f emptyFSM) Snapshot() (raft.FSMSnapshot, error) { return f, nil }
func (emptyFSM) Restore(io.ReadCloser) error           { return nil }
func (emptyFSM) Persist(raft.SnapshotSink) error       { return nil }
func (emptyFSM) Release()                              {}

func TestASnapshotBoundsTheLog(t *testing.T) {
	n, err := Start(Config{Dir: t.TempDir(), FSM: emptyFSM{}, Fail: func(err error) { t.Error(err) },
		Alone: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	proctest.Eventually(t, "it leads", func() error { return n.Barrier(0).Error() })
	for range 2 * trailingLogs {
		err = errors.Join(err, n.Apply([]byte("entry"), 0).Error())
	}
	err = errors.Join(err, n.Snapshot().Error())
	first, _ := n.log.FirstIndex()
	if kept := n.LastIndex() - first + 1; kept != trailingLogs {
		t.Errorf("%d entries are kept", kept)
	}
	if err := errors.Join(err, n.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestALoneMasterTrustsItsLogThroughAPowerLossOnlyOnceItSyncs(t *testing.T) {
	testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
		start := func(dir, boot string) *Node {
			n, err := Start(Config{Dir: dir, FSM: emptyFSM{}, Fail: func(err error) { t.Error(err) }, Alone: true,
				Network: network.Host("127.0.0.1"), BootID: func() (string, error) { return boot, nil }, Logger: slog.New(slog.DiscardHandler)})
			must(t, err)
			t.Cleanup(func() { must(t, n.Close()) })
			time.Sleep(10 * electionTimeout)
			return n
		}
		lone := start(t.TempDir(), "first")
		droppedByPowerLoss := func() bool {
			left := t.TempDir()
			must(t, os.CopyFS(left, os.DirFS(lone.config.Dir)))
			return start(left, "second").dir.Dropped
		}
		if !droppedByPowerLoss() {
			t.Fatal("an unsynced log is trusted")
		}
		must(t, lone.SetMember(t.Context(), &wire.Member{Id: "joiner", Address: "127.0.0.2:50051"}))
		time.Sleep(electionTimeout) // Pebble removes old files in the background.
		if droppedByPowerLoss() {
			t.Fatal("a log that another member counts on is dropped")
		}
	})
}
