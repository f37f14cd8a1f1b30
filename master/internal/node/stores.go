package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/mooncake/mooncake/master/internal/logstore"
)

func (n *Node) openStores(config *raft.Config) (err error) {
	stores := n.dir.Stores()
	votesFile := filepath.Join(stores, "votes.db")
	if n.dir.Started() {
		err = checkWhole(votesFile)
	} else {
		// What an interrupted first start left was never served from.
		err = errors.Join(os.RemoveAll(stores), os.Mkdir(stores, 0o700))
	}
	if err != nil {
		return err
	}
	if n.votes, err = raftboltdb.NewBoltStore(votesFile); err != nil {
		return err
	}
	n.log, err = logstore.Open(filepath.Join(stores, "log"),
		logstore.Options{MustExist: n.dir.Started(), Fail: n.diskFailed, Damaged: n.damaged, Progress: n.watch.bulk.progress,
			Logger: n.config.Logger, FS: n.config.LogFS})
	if err != nil {
		return err
	}
	// One snapshot is kept: the log that an older one would need is gone.
	files, err := raft.NewFileSnapshotStoreWithLogger(stores, 1, config.Logger)
	if err != nil {
		return err
	}
	store := &snapshots{FileSnapshotStore: files, dir: filepath.Join(stores, "snapshots"), node: n}
	n.snapshots = store
	return store.removeUnfinished()
}

// checkWhole fails for a bbolt file that has been cut short. bbolt would take an empty one
// for a new one, and so forget a vote. It would touch the missing pages of any other, which ends the process.
func checkWhole(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true}) // So opened, it reads only the file's head.
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(path), err)
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("%s has been cut short, to %d bytes of %d", filepath.Base(path), info.Size(), tx.Size())
		}
		return nil
	})
}

// isFull reports whether err means a full disk. It goes by the text, since Raft and bbolt do not wrap their causes.
func isFull(err error) bool {
	for _, full := range []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG} {
		if err != nil && strings.Contains(err.Error(), full.Error()) {
			return true
		}
	}
	return false
}

func (n *Node) unwritable(cause error) error {
	return fmt.Errorf("cannot write to the data folder %s: %w; free space on its disk or repair it, "+
		"then start the master again", n.config.Dir, cause)
}

// diskFailed stops the member if a write to its folder gave an error.
func (n *Node) diskFailed(err error) {
	if err != nil {
		n.failed.Store(true)
		n.config.Fail(n.unwritable(err))
	}
}

// damaged stops the member because its log cannot be read.
func (n *Node) damaged(err error) {
	n.failed.Store(true)
	n.config.Fail(n.dir.Damaged(err))
	n.stallIfRunning()
}

// stallIfRunning blocks for ever rather than return an error to a running Raft, which would
// panic. It does return while the member starts, since start recovers from that panic.
func (n *Node) stallIfRunning() {
	if n.running.Load() != nil {
		select {}
	}
}

// watchedLog shows the log's operations to the watch.
type watchedLog struct {
	*anchoredLog
	operations *operations
}

func (l watchedLog) GetLog(index uint64, log *raft.Log) error {
	defer l.operations.end(l.operations.begin())
	return l.anchoredLog.GetLog(index, log)
}

func (l watchedLog) StoreLogs(logs []*raft.Log) error {
	defer l.operations.end(l.operations.begin())
	return l.anchoredLog.StoreLogs(logs)
}

func (l watchedLog) DeleteRange(first, last uint64) error {
	defer l.operations.end(l.operations.begin())
	return l.anchoredLog.DeleteRange(first, last)
}

// votes shows its writes to the watch, and stops the member on a term that it cannot record.
type votes struct {
	raft.StableStore
	node *Node
}

func (v votes) Set(key, value []byte) error {
	defer v.node.watch.urgent.end(v.node.watch.urgent.begin())
	return v.StableStore.Set(key, value)
}

// SetUint64 records a term. It first waits for the entries that this member was writing as the leader; see overlap.go.
func (v votes) SetUint64(key []byte, value uint64) error {
	defer v.node.watch.urgent.end(v.node.watch.urgent.begin())
	err := v.node.overlapped.awaitAll()
	if err == nil {
		err = v.StableStore.SetUint64(key, value)
	}
	if err != nil {
		v.node.diskFailed(err)
		v.node.stallIfRunning()
	}
	return err
}
