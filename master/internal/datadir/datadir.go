// Package datadir owns a master's data folder: it locks it, tells ours from a
// foreign one, and knows whether the log in it can be trusted.
package datadir

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/sys"
)

// Format is the version of the folder's layout.
const Format = 1

const (
	labelName = "mooncake.json"
	storeName = "raft"
)

// label is the content of labelName.
type label struct {
	Format int `json:"format"`
	// Member is random, so a member that lost its folder comes back as a stranger
	// and cannot vote twice in one term.
	Member string `json:"member"`
	// Started is set once the stores exist. From then on a missing one is damage.
	Started bool `json:"started"`
	// UnsyncedIn is the kernel's boot id while the log is written without syncs.
	UnsyncedIn string `json:"unsynced_in,omitempty"`
}

// Dir is an open, locked data folder.
type Dir struct {
	// Dropped reports that the host went down under an unsynced log. Its tail may
	// have been lost, and with it the record of who may write where, so Open threw
	// the whole of it away.
	Dropped bool

	path       string
	dir        *os.File
	label      label
	readBootID func() (string, error)
}

// Open locks the folder, and creates it if need be. Tests pass a bootID to feign a
// reboot; nil reads the kernel's.
func Open(path string, bootID func() (string, error)) (*Dir, error) {
	if bootID == nil {
		bootID = sys.BootID
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("%w; choose another folder with --data_dir", err)
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: path, dir: dir, readBootID: bootID}
	if err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil && d.logIsOpen() {
		err = unix.EWOULDBLOCK
	}
	if err != nil {
		cure := "give a --data_dir on a local disk"
		if errors.Is(err, unix.EWOULDBLOCK) {
			cure = "another master uses it; give each its own --data_dir"
		}
		return nil, errors.Join(fmt.Errorf("cannot lock %s (%w): %s", path, err, cure), d.Close())
	}
	if err := d.load(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// logIsOpen looks at Pebble's own lock. On NFS other hosts see that one, but not the lock on a folder.
func (d *Dir) logIsOpen() bool {
	file, err := os.Open(filepath.Join(d.Stores(), "log", "LOCK"))
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// load reads the label, and drops the stores if the host went down under an unsynced log.
func (d *Dir) load() error {
	text, err := os.ReadFile(filepath.Join(d.path, labelName))
	if errors.Is(err, fs.ErrNotExist) {
		return d.create()
	}
	if err == nil {
		err = json.Unmarshal(text, &d.label)
	}
	switch {
	case err != nil:
		return d.Damaged(fmt.Errorf("%s: %w", labelName, err))
	case d.label.Format != Format:
		return fmt.Errorf("%s has format version %d and this build reads version %d; run the release that wrote it, "+
			"or a later one", d.path, d.label.Format, Format)
	case d.label.Member == "":
		return d.Damaged(fmt.Errorf("%s names no member", labelName))
	case d.label.UnsyncedIn == "":
		return nil
	}
	boot, err := d.bootID()
	if err != nil || boot == d.label.UnsyncedIn {
		return err
	}
	d.Dropped = true
	return d.dropStores()
}

func (d *Dir) dropStores() error {
	if err := os.RemoveAll(d.Stores()); err != nil {
		return err
	}
	d.label.Started, d.label.UnsyncedIn = false, ""
	return d.save()
}

// Empty makes the folder as good as new. It first names a boot that never was, so that Open finishes the job after a crash.
func (d *Dir) Empty() error {
	d.label.Member, d.label.UnsyncedIn = rand.Text(), "none"
	if err := d.save(); err != nil {
		return err
	}
	return d.dropStores()
}

// create labels the folder as ours, if it is empty.
func (d *Dir) create() error {
	names, err := d.dir.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		if name != "lost+found" && name != labelName+".new" {
			return fmt.Errorf("%s holds %q but no %s, so it is not a master's data folder; give an empty or new one "+
				"with --data_dir", d.path, name, labelName)
		}
	}
	d.label = label{Format: Format, Member: rand.Text()}
	return d.save()
}

// Damaged wraps a failure to read the folder in advice.
func (d *Dir) Damaged(cause error) error {
	return fmt.Errorf("cannot read the data folder %s: %w; it is left as it is. Move it away to start afresh: "+
		"a member of a group then copies the others' state, and a lone master starts with an empty cache", d.path, cause)
}

// Stores is the folder for Raft's log, votes and snapshots.
func (d *Dir) Stores() string { return filepath.Join(d.path, storeName) }

// Member is this master's id in its group.
func (d *Dir) Member() string { return d.label.Member }

// Started reports whether MarkStarted has ever been called on these stores.
func (d *Dir) Started() bool { return d.label.Started }

// MarkStarted records that the stores exist.
func (d *Dir) MarkStarted() error {
	d.label.Started = true
	return d.save()
}

// MarkUnsynced must precede the first write that is not synced.
func (d *Dir) MarkUnsynced() (err error) {
	if d.label.UnsyncedIn, err = d.bootID(); err != nil {
		return err
	}
	return d.save()
}

// MarkSynced records that the whole log is on disk.
func (d *Dir) MarkSynced() error {
	d.label.UnsyncedIn = ""
	return d.save()
}

// Close unlocks the folder.
func (d *Dir) Close() error { return d.dir.Close() }

// save replaces the label in one durable step.
func (d *Dir) save() error {
	name := filepath.Join(d.path, labelName)
	file, err := os.OpenFile(name+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(d.label), file.Sync(), file.Close()); err != nil {
		return err
	}
	return errors.Join(os.Rename(name+".new", name), d.dir.Sync())
}

func (d *Dir) bootID() (string, error) {
	id, err := d.readBootID()
	if err == nil && id == "" {
		err = errors.New("the boot id is empty") // In the label, that would pass for a synced log.
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell whether the host has rebooted: %w; mount /proc, or use --raft_sync=always", err)
	}
	return id, nil
}
