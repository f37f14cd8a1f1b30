//go:build simulation

package simulation

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// disk is a master's data folder. The log lies on Pebble's file system in memory, which knows
// what has been synced. The rest is always synced, and lies in a real folder on tmpfs.
type disk struct {
	dir string
	log *vfs.MemFS
}

// diskFault makes each write take delay, or wait until healed is closed if delay is 0.
type diskFault struct {
	delay  time.Duration
	healed chan struct{}
}

func (p *process) Disk(dir string) any {
	// An empty real folder stands for the log, which goes when the master deletes that.
	if err := os.Mkdir(dir, 0o700); err == nil {
		p.cluster.check(errors.Join(p.disk.log.RemoveAll(dir), makeDurably(p.disk.log, dir)))
	}
	return errorfs.Wrap(p.disk.log, errorfs.InjectorFunc(func(op errorfs.Op) error {
		// Only the write-ahead log and the probe wait. Pebble writes other files under a sync.Mutex, which would stop virtual time.
		watched := filepath.Ext(op.Path) == ".log" || filepath.Base(op.Path) == "probe"
		if watched && slices.Contains([]errorfs.OpKind{errorfs.OpFileWrite, errorfs.OpFileSyncData}, op.Kind) {
			p.awaitDisk()
		}
		return nil
	}))
}

func (p *process) awaitDisk() {
	switch fault := p.diskFault.Load(); {
	case fault == nil || p.dead.Load():
	case fault.delay > 0:
		time.Sleep(fault.delay)
	default:
		<-fault.healed
	}
}

func makeDurably(fs vfs.FS, dir string) error {
	err := fs.MkdirAll(dir, 0o700)
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		var parent vfs.File
		if parent, err = fs.OpenDir(filepath.Dir(dir)); err == nil {
			err = errors.Join(parent.Sync(), parent.Close())
		}
	}
	return err
}

// copyTo returns what a crash leaves of the disk: all that was synced, and a share of the other
// blocks and names. It is a copy in another folder, since the dead process still has this one open.
func (d disk) copyTo(dir string, percentKept int, rng *rand.Rand) (disk, error) {
	left := disk{dir, d.log.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percentKept, RNG: rng})}
	return left, errors.Join(os.CopyFS(dir, os.DirFS(d.dir)), left.log.Rename(d.dir, dir), makeDurably(left.log, dir))
}

func newDisk(dir string) (disk, error) {
	d := disk{dir, vfs.NewCrashableMem()}
	return d, errors.Join(os.Mkdir(dir, 0o700), makeDurably(d.log, dir))
}
