// Package node runs one member of the Raft group: its stores, its transport and
// its snapshots. It knows nothing of what the entries mean.
package node

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/mooncake/mooncake/master/internal/datadir"
	"github.com/mooncake/mooncake/master/internal/logstore"
)

const (
	// electionTimeout sets the failover pause: a follower notices a dead leader
	// within one to three of these.
	electionTimeout = 250 * time.Millisecond
	// trailingLogs lets a follower that lags a little catch up without a snapshot.
	trailingLogs = 2048
	cachedLogs   = 64
)

// Config configures a Node.
type Config struct {
	Dir        string
	SyncAlways bool
	// Listener yields the connections of other members.
	Listener net.Listener
	FSM      raft.FSM
	// Fail is told when the member must stop.
	Fail   func(error)
	Logger *slog.Logger
}

// Node is a running member.
type Node struct {
	*raft.Raft
	config    Config
	dir       *datadir.Dir
	log       *logstore.Store
	votes     *raftboltdb.BoltStore
	snapshots raft.SnapshotStore
	transport *raft.NetworkTransport
}

// Start opens the data folder and starts Raft. A new folder founds a group of one.
func Start(config Config) (_ *Node, err error) {
	n := &Node{config: config}
	if n.dir, err = datadir.Open(config.Dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, n.Close())
		}
	}()
	if n.dir.Dropped {
		config.Logger.Warn("the host went down while the log was not synced, so the cache starts empty; " +
			"--raft_sync=always or a group of masters keeps it through that")
	}
	if err := n.start(); err != nil {
		return nil, n.dir.Damaged(err)
	}
	if err := n.dir.MarkStarted(); err != nil || config.SyncAlways {
		return n, err
	}
	if err := n.dir.MarkUnsynced(); err != nil {
		return nil, err
	}
	n.log.SkipSyncs()
	return n, nil
}

func (n *Node) start() (err error) {
	// Raft and bbolt panic on some kinds of damage.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(n.dir.Member())
	config.Logger = raftLogger(n.config.Logger)
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	config.TrailingLogs = trailingLogs
	config.SnapshotThreshold = math.MaxUint64 // The owner takes snapshots, by the log's size in bytes.
	config.NoLegacyTelemetry = true
	if err := n.openStores(config); err != nil {
		return err
	}
	n.transport = newTransport(n.config.Listener, config.Logger)
	if !n.dir.Started() {
		alone := raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: n.transport.LocalAddr()}}}
		if err := raft.BootstrapCluster(config, n.log, n.votes, n.snapshots, n.transport, alone); err != nil {
			return err
		}
	}
	cache, err := raft.NewLogCache(cachedLogs, n.log)
	if err != nil {
		return err
	}
	n.Raft, err = raft.NewRaft(config, n.config.FSM, cache, n.votes, n.snapshots, n.transport)
	return err
}

func (n *Node) openStores(config *raft.Config) (err error) {
	stores := n.dir.Stores()
	votes := filepath.Join(stores, "votes.db")
	if n.dir.Started() {
		_, err = os.Stat(votes)
	} else {
		// What an interrupted first start left was never served from.
		err = errors.Join(os.RemoveAll(stores), os.Mkdir(stores, 0o700))
	}
	if err != nil {
		return err
	}
	if n.votes, err = raftboltdb.NewBoltStore(votes); err != nil {
		return err
	}
	failed := func(err error) {
		n.config.Fail(fmt.Errorf("the log in %s failed: %w; free space on its disk or repair it, then start the master again",
			n.config.Dir, err))
	}
	n.log, err = logstore.Open(filepath.Join(stores, "log"),
		logstore.Options{MustExist: n.dir.Started(), Fail: failed, Logger: n.config.Logger})
	if err != nil {
		return err
	}
	// One snapshot is kept: the log that an older one would need is gone.
	n.snapshots, err = raft.NewFileSnapshotStoreWithLogger(stores, 1, config.Logger)
	return err
}

// Close stops Raft and leaves the log synced. No call to Raft may be in flight.
func (n *Node) Close() error {
	var errs []error
	if n.Raft != nil {
		errs = append(errs, n.Shutdown().Error())
	}
	if n.transport != nil {
		errs = append(errs, n.transport.Close())
	}
	if n.votes != nil {
		errs = append(errs, n.votes.Close())
	}
	if n.log != nil {
		err := n.log.Close()
		if err == nil && n.Raft != nil {
			err = n.dir.MarkSynced()
		}
		errs = append(errs, err)
	}
	return errors.Join(append(errs, n.dir.Close())...)
}
