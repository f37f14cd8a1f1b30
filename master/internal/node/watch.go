// This file notices a disk that hangs or is very slow. Raft does not: its heartbeats need no
// disk, so a leader that can log nothing would lead for ever.

package node

import (
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

// The watch looks at the disk once in each lookInterval. It counts looks and not time, so that
// the time for which this process was frozen is not held against the disk.
//
// A look is late if it finds an operation that the last look found too. Each late look adds one
// to the strain, and each other look takes one away. So the strain rises under a disk that
// hangs, or whose writes take more than two intervals each.
const (
	lookInterval = 100 * time.Millisecond
	// probeAfter is the number of looks without a new entry after which the watch writes to the disk itself.
	probeAfter = 4
	// A disk has stalled from when the strain reaches stalledStrain, its limit, until it is back at 0.
	// It lags for laggingFor looks after the strain was last laggingStrain or more.
	laggingStrain, stalledStrain, laggingFor = 3, 10, 10
	// hungAfter is the number of late looks in a row after which an operation has hung.
	hungAfter = 50
)

type watch struct {
	// urgent counts the operations that calls and elections wait for. Those in bulk, such as the
	// writing of a snapshot, may be slow without harm, and count only once they have hung.
	urgent, bulk operations
	health       atomic.Int32 // a wire.DiskHealth
	hung         atomic.Bool
	probing      chan struct{} // held, by sending to it, while a probe runs
	stop         chan struct{}
}

// operations counts what is under way on the disk. Its use is `defer o.end(o.begin())`.
type operations struct {
	mu           sys.Mutex
	looks        uint64
	fresh, older int // begun since the last look, and before it
	late         int
}

func (o *operations) begin() (looks uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.fresh++
	return o.looks
}

func (o *operations) end(looks uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if looks == o.looks {
		o.fresh--
	} else {
		o.older--
	}
}

// progress says that an operation of many steps has made one, and so has not hung.
func (o *operations) progress() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.late = 0
}

func (o *operations) idle() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.fresh+o.older == 0
}

// look returns the number of late looks in a row, this one included.
func (o *operations) look() (late int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.late++; o.older == 0 {
		o.late = 0
	}
	o.looks, o.fresh, o.older = o.looks+1, 0, o.older+o.fresh
	return o.late
}

// DiskHealth says how the disk of the data folder has answered lately.
func (n *Node) DiskHealth() wire.DiskHealth { return wire.DiskHealth(n.watch.health.Load()) }

func (n *Node) stalled() bool { return n.DiskHealth() == wire.DiskHealth_DISK_HEALTH_STALLED }

// watchDisk runs until Close has finished with the disk.
func (n *Node) watchDisk() {
	w := &n.watch
	var strain, lagging, quiet int
	for index := n.LastIndex(); ; {
		select {
		case <-w.stop:
			return
		case <-time.After(lookInterval):
		}
		if quiet++; n.LastIndex() != index {
			index, quiet = n.LastIndex(), 0
		}
		// A disk under strain is kept busy, or it would seem to recover just by being left alone.
		if (quiet >= probeAfter || strain > 0) && w.urgent.idle() {
			quiet = 0
			n.probe()
		}

		late := w.urgent.look()
		hung := max(late, w.bulk.look()) >= hungAfter
		w.hung.Store(hung)
		switch {
		case hung:
			strain = stalledStrain
		case late > 0:
			strain = min(strain+1, stalledStrain)
		default:
			strain = max(strain-1, 0)
		}
		if lagging--; strain >= laggingStrain {
			lagging = laggingFor
		}
		n.judgeDisk(strain, lagging > 0)
	}
}

func (n *Node) judgeDisk(strain int, lagging bool) {
	was, health := n.stalled(), wire.DiskHealth_DISK_HEALTH_WELL
	switch {
	case strain == stalledStrain || was && strain > 0:
		health = wire.DiskHealth_DISK_HEALTH_STALLED
	case lagging:
		health = wire.DiskHealth_DISK_HEALTH_LAGGING
	}
	n.watch.health.Store(int32(health))
	switch is := n.stalled(); {
	case is && !was:
		n.config.Logger.Warn("the disk of the data folder hangs or is very slow; this master is not ready until it recovers",
			"data_dir", n.config.Dir)
	case was && !is:
		n.config.Logger.Info("the disk of the data folder has recovered", "data_dir", n.config.Dir)
	}
}

// probe starts a write, unless the last has not returned or the log is being closed.
func (n *Node) probe() {
	w := &n.watch
	select {
	case w.probing <- struct{}{}:
		looks := w.urgent.begin()
		go func() {
			n.log.Probe()
			w.urgent.end(looks)
			<-w.probing
		}()
	default:
	}
}
