package proctest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Gone returns nil if the process has ended, whether or not it was reaped.
func Gone(pid int) error {
	if now := state(strconv.Itoa(pid)); now != "" && now != "Z" {
		return fmt.Errorf("process %d is in state %q", pid, now)
	}
	return nil
}

// state returns the kernel's letter for what a process or thread is doing, as
// ps shows it, or "" if there is none with that id.
func state(id string) string {
	stat, err := os.ReadFile(filepath.Join("/proc", id, "stat"))
	if err != nil {
		return ""
	}
	// The letter follows the command's name, which may itself hold anything.
	return strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))[0]
}

func allStopped(pid int) error {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		if now := state(thread.Name()); now != "T" {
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
