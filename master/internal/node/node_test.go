package node

import (
	"errors"
	"io"
	"log/slog"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/proctest"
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
