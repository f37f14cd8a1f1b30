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

	"github.com/mooncake/mooncake/master/internal/logstore"
)

func (n *Node) openStores(config *raft.Config) (err error) {
	stores := n.dir.Stores()
	votesFile := filepath.Join(stores, "votes.db")
	if n.dir.Started() {
		_, err = os.Stat(votesFile)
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
		logstore.Options{MustExist: n.dir.Started(), Fail: n.diskFailed, Damaged: n.damaged, Logger: n.config.Logger})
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

// isFull goes by the text, since Raft and bbolt do not wrap their causes.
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

// stallIfRunning keeps an error from Raft, which would panic. While the member
// starts, that panic is caught.
func (n *Node) stallIfRunning() {
	if n.running.Load() != nil {
		select {}
	}
}

// votes stops the member on a term that it cannot record.
type votes struct {
	*raftboltdb.BoltStore
	node *Node
}

func (v votes) SetUint64(key []byte, value uint64) error {
	err := v.BoltStore.SetUint64(key, value)
	if err != nil {
		v.node.diskFailed(err)
		v.node.stallIfRunning()
	}
	return err
}
