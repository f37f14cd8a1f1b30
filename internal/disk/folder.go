package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/setting"
)

const (
	// format is the version of the folder's layout and of the index's entries.
	format     = "1"
	formatFile = "format"
	maxFolders = 1024
)

// Folder is the root that Mooncake's two settings and its variable ask for, or "" for no disk tier.
func Folder(enabled bool, path string, env setting.Env) (string, error) {
	const variable = "MOONCAKE_OFFLOAD_FILE_STORAGE_PATH"
	if !enabled {
		return "", nil
	}
	fallback, _ := env(variable)
	if path = cmp.Or(path, strings.TrimSpace(fallback)); path == "" {
		return "", errors.New("the disk tier is enabled and has no folder; set ssd_offload_path or " + variable)
	}
	return path, nil
}

// claimFolder returns a folder, and the file whose lock keeps others out of it.
func claimFolder(root string) (dir string, lock *os.File, err error) {
	for n := range maxFolders {
		dir = filepath.Join(root, fmt.Sprint("mooncake-disk-", n))
		if err = os.MkdirAll(dir, 0o700); err == nil {
			lock, err = os.OpenFile(filepath.Join(dir, formatFile), os.O_RDWR|os.O_CREATE, 0o600)
		}
		if err != nil {
			return "", nil, fmt.Errorf("%w; give a folder that this user can write to", err)
		}
		if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return dir, lock, checkFormat(lock)
		}
		if _ = lock.Close(); !errors.Is(err, unix.EWOULDBLOCK) {
			return "", nil, fmt.Errorf("cannot lock %s: %w; give a folder on a local file system", dir, err)
		}
	}
	return "", nil, fmt.Errorf("%d holders use it already; give another folder", maxFolders)
}

func checkFormat(f *os.File) error {
	text, err := io.ReadAll(io.LimitReader(f, 64))
	switch found := strings.TrimSpace(string(text)); {
	case err != nil || found == format:
		return err
	case found != "":
		return fmt.Errorf("%s has format version %q and this build reads version %s; run the release that wrote it, "+
			"or a later one, or remove the folder", filepath.Dir(f.Name()), found, format)
	}
	if _, err := f.WriteString(format + "\n"); err != nil {
		return err
	}
	return f.Sync()
}
