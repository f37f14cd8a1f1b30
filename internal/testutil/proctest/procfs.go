package proctest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Gone returns nil if the process has ended, whether or not it was reaped.
func Gone(pid int) error {
	if now, _ := status(strconv.Itoa(pid)); now != "" && now != "Z" {
		return fmt.Errorf("process %d is in state %q", pid, now)
	}
	return nil
}

// status returns the parent of a process or thread, and the letter that ps
// shows for its state. Both are empty if there is none with that id.
func status(id string) (state, parent string) {
	stat, err := os.ReadFile(filepath.Join("/proc", id, "stat"))
	// They follow the command's name, which may itself hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) < 2 {
		return "", ""
	}
	return fields[0], fields[1]
}

// Children returns the ids of the processes that this one has started.
func (p *Process) Children() []int {
	p.t.Helper()
	entries, err := os.ReadDir("/proc")
	if err != nil {
		p.t.Fatal(err)
	}
	var children []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent := status(entry.Name()); parent == strconv.Itoa(p.Pid()) {
				children = append(children, pid)
			}
		}
	}
	return children
}

func allStopped(pid int) error {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		if now, _ := status(thread.Name()); now != "T" {
			return fmt.Errorf("thread %s is in state %q", thread.Name(), now)
		}
	}
	return err
}

// Descriptors counts the process's open descriptors, and the sockets among them.
func (p *Process) Descriptors() (all, sockets int) {
	p.t.Helper()
	dir := fmt.Sprintf("/proc/%d/fd", p.Pid())
	entries, err := os.ReadDir(dir)
	if err != nil {
		p.t.Fatal(err)
	}
	for _, entry := range entries {
		target, err := os.Readlink(filepath.Join(dir, entry.Name()))
		if errors.Is(err, os.ErrNotExist) {
			continue // closed since the listing
		} else if err != nil {
			p.t.Fatal(err)
		}
		all++
		if strings.HasPrefix(target, "socket:") {
			sockets++
		}
	}
	return all, sockets
}
