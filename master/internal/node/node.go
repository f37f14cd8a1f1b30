// Package node runs one member of the Raft group: its stores, its transport and
// its snapshots. It knows nothing of what the entries mean.
package node

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/master/internal/datadir"
	"github.com/mooncake/mooncake/master/internal/logstore"
	"github.com/mooncake/mooncake/security"
)

const (
	// electionTimeout sets the failover pause: a follower notices a dead leader
	// within one to three of these.
	electionTimeout = 250 * time.Millisecond
	// trailingLogs lets a follower that lags a little catch up without a snapshot.
	trailingLogs = 2048
	cachedLogs   = 8
)

// Config configures a Node.
type Config struct {
	Dir        string
	StartEmpty bool
	SyncAlways bool
	// Alone makes a new folder a group of one. Otherwise it waits for Found, or for a leader.
	Alone    bool
	FSM      raft.FSM
	Security security.Config
	// Network, LogFS and BootID are for tests. Left nil, they are the host's own.
	Network socket.Network
	LogFS   vfs.FS
	BootID  func() (string, error)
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
	streams   streams
	transport transport
	// overlapped is log, as Raft uses it.
	overlapped overlappedLog
	// running is Raft, for the transport, which Raft may call before NewRaft has returned.
	running atomic.Pointer[raft.Raft]
	failed  atomic.Bool
	watch   watch
	// resigned is the last term whose leadership this member has given up.
	resigned atomic.Uint64

	syncing  sys.Mutex
	unsynced bool
}

// Dialer connects this member to the others.
func (n *Node) Dialer() socket.Dialer {
	return socket.Dialer{Security: n.config.Security, Network: n.config.Network}
}

// Start opens the data folder and starts Raft.
func Start(config Config) (_ *Node, err error) {
	n := &Node{config: config, watch: watch{probing: make(chan struct{}, 1), stop: make(chan struct{})}}
	defer func() {
		if isFull(err) {
			err = n.unwritable(err)
		}
		if err != nil && n.dir != nil {
			err = errors.Join(err, n.Close())
		}
	}()
	if n.dir, err = datadir.Open(config.Dir, config.BootID); err != nil {
		return nil, err
	}
	if config.StartEmpty {
		if err := n.dir.Empty(); err != nil {
			return nil, err
		}
	} else if n.dir.Dropped {
		config.Logger.Warn("the host went down while the log was not synced, so the cache starts empty; " +
			"--raft_sync=always or a group of masters keeps it through that")
	}
	if err := n.start(); isFull(err) {
		return nil, err
	} else if err != nil {
		return nil, n.dir.Damaged(err)
	}
	if err := n.dir.MarkStarted(); err != nil {
		return nil, err
	}
	go n.watchDisk()
	if config.SyncAlways || !config.Alone || len(n.Members()) != 1 {
		return n, n.markSynced()
	}
	if err := n.dir.MarkUnsynced(); err != nil {
		return nil, err
	}
	n.log.SkipSyncs()
	n.unsynced = true
	return n, nil
}

// markSynced puts the whole log on disk, and says so in the folder. That includes what an
// earlier process left unsynced since the host booted.
func (n *Node) markSynced() error {
	defer n.watch.bulk.end(n.watch.bulk.begin())
	if err := n.log.Sync(); err != nil {
		return err
	}
	return n.dir.MarkSynced()
}

// startSyncing makes a lone master sync each entry from now on, as a member of a group must.
func (n *Node) startSyncing() error {
	n.syncing.Lock()
	defer n.syncing.Unlock()
	if !n.unsynced {
		return nil
	}
	err := n.markSynced()
	n.unsynced = err != nil
	return err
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
	config.NoLegacyTelemetry, config.ShutdownOnRemove = true, false
	if err := n.openStores(config); err != nil {
		return err
	}
	n.transport = n.newTransport(config.Logger)
	hasState, err := raft.HasExistingState(n.log, n.votes, n.snapshots)
	if err != nil {
		return err
	}
	if n.config.Alone && !hasState {
		alone := raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: n.transport.LocalAddr()}}}
		if err := raft.BootstrapCluster(config, n.log, n.votes, n.snapshots, n.transport, alone); err != nil {
			return err
		}
	}
	n.overlapped.watchedLog = watchedLog{&anchoredLog{Store: n.log, snapshots: n.snapshots}, &n.watch.urgent}
	n.overlapped.mayOverlap = n.mayOverlap
	cache, err := raft.NewLogCache(cachedLogs, &n.overlapped)
	if err != nil {
		return err
	}
	n.Raft, err = raft.NewRaft(config, n.config.FSM, cache, votes{n.votes, n}, n.snapshots, n.transport)
	n.running.Store(n.Raft)
	return err
}

// Close stops Raft and leaves the log synced. No call to Raft may be in flight.
func (n *Node) Close() error {
	defer close(n.watch.stop)
	var errs []error
	if n.Raft != nil {
		stopped := n.Shutdown()
		n.transport.hangUp()
		errs = append(errs, stopped.Error())
	}
	if n.transport.NetworkTransport != nil {
		errs = append(errs, n.transport.Close())
	}
	n.watch.probing <- struct{}{}
	defer n.watch.bulk.end(n.watch.bulk.begin())
	if n.votes != nil {
		errs = append(errs, n.votes.Close())
	}
	if n.log != nil {
		_ = n.overlapped.awaitAll() // The log has reported any failure.
		err := n.log.Close()
		if err == nil && n.Raft != nil {
			err = n.dir.MarkSynced()
		}
		errs = append(errs, err)
	}
	return errors.Join(append(errs, n.dir.Close())...)
}
