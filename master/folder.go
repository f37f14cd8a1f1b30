// This file chooses the data folder of a master that was given none.

package master

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// chooseDataDir returns the first of these that can be written: the folder under Config.Volume, the one in the user's
// state folder, and for a lone master one in temporary space.
func (c *Config) chooseDataDir(port int) (string, error) {
	name := fmt.Sprint("master-", port)
	usual, err := stateHome()
	usual = filepath.Join(usual, "mooncake", name)
	if c.Volume != "" {
		onVolume := filepath.Join(c.Volume, "mooncake-"+name)
		if err != nil || !inUse(usual) || inUse(onVolume) {
			return onVolume, nil
		}
		c.Logger.Warn("the state stays in the folder that has it; stop the master and move it, to keep it on the volume of "+
			"MOONCAKE_SNAPSHOT_LOCAL_PATH", "from", usual, "to", onVolume)
	}
	if err == nil {
		err = makeWritable(usual)
	}
	if err == nil {
		return usual, nil
	}
	for _, temporary := range []string{os.TempDir(), "/dev/shm"} {
		own := filepath.Join(temporary, fmt.Sprint("mooncake-", os.Geteuid()))
		if len(c.Peers) == 0 && makeWritable(own) == nil && private(own) {
			c.Logger.Warn("the master's state is in temporary space, so the cache may not outlast a restart; give a --data_dir to keep it",
				"folder", own, "why", err)
			return filepath.Join(own, name), nil
		}
	}
	return "", fmt.Errorf("there is no default data folder (%w); give one with --data_dir", err)
}

func stateHome() (string, error) {
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return base, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}

func inUse(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return len(entries) > 0
}

func makeWritable(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}

// private reports whether a folder is this user's alone. Anyone may have made one of that name in temporary space.
func private(dir string) bool {
	info, err := os.Lstat(dir)
	return err == nil && info.Mode() == os.ModeDir|0o700 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}
