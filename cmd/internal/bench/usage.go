package bench

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// usage is what a process has taken.
type usage struct {
	resident  int64
	processor time.Duration
}

func usageOf(c *child) (u usage, err error) {
	// Fields 14, 15 and 24 of proc_pid_stat(5), counted from the state, which is field 3.
	const user, system, resident, tick = 11, 12, 21, 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", c.cmd.Process.Pid))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if err != nil {
		return u, err
	}
	var userTicks, systemTicks int64
	_, err = fmt.Sscan(string(bytes.Join([][]byte{fields[user], fields[system], fields[resident]}, []byte(" "))),
		&userTicks, &systemTicks, &u.resident)
	return usage{u.resident * int64(os.Getpagesize()), time.Duration(userTicks+systemTicks) * tick}, err
}

// folderSize leaves out files that go while it looks.
func folderSize(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
		return nil
	})
	return size
}
