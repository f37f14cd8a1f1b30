package segment

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/mooncake/mooncake/internal/setting"
)

// ledger refuses segments that cannot fit. The kernel would accept them, and
// kill the process later, when the pages are touched.
type ledger struct {
	mu       sync.Mutex
	segments []*Segment
}

var budget ledger

// claim enters s if it fits beside what the other segments have yet to
// populate. The kernel's figures are read from root.
func (l *ledger) claim(s *Segment, root fs.FS) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var promised int64
	for _, other := range l.segments {
		promised += other.size - other.Populated()
	}
	for _, b := range append(hostBound(root), cgroupBounds(root)...) {
		if free := max(0, b.free-promised); s.size > free {
			return fmt.Errorf("a segment of %s does not fit: %w: %s has %s left of %s; mount a smaller segment or give it more memory",
				setting.FormatSize(s.size), ErrNoMemory, b.name, setting.FormatSize(free), setting.FormatSize(b.total))
		}
	}
	l.segments = append(l.segments, s)
	return nil
}

func (l *ledger) release(s *Segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = slices.DeleteFunc(l.segments, func(other *Segment) bool { return other == s })
}

// bound is one limit on this process's memory. Those that cannot be read are left out.
type bound struct {
	name        string
	free, total int64
}

func hostBound(root fs.FS) []bound {
	info := readTable(root, "proc/meminfo")
	available, ok := info["MemAvailable:"]
	if !ok {
		return nil
	}
	return []bound{{"the host", available << 10, info["MemTotal:"] << 10}}
}

// cgroupFiles names the files of one cgroup version.
type cgroupFiles struct{ limit, usage, statPrefix string }

var (
	cgroupV1 = cgroupFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
	cgroupV2 = cgroupFiles{"memory.max", "memory.current", ""}
)

// cgroupBounds returns the limits of this process's cgroup and of those above it.
func cgroupBounds(root fs.FS) (bounds []bound) {
	for _, line := range readLines(root, "proc/self/cgroup") {
		fields := strings.SplitN(line, ":", 3) // id, controllers, path
		if len(fields) < 3 {
			continue
		}
		files, mount := cgroupV2, "sys/fs/cgroup"
		if slices.Contains(strings.Split(fields[1], ","), "memory") {
			files, mount = cgroupV1, "sys/fs/cgroup/memory"
		} else if fields[1] != "" {
			continue
		}
		// A container may see its own cgroup at the mount point while the path is
		// the host's. The walk upwards finds it there.
		for group := path.Clean("/" + fields[2]); ; group = path.Dir(group) {
			if b, ok := files.read(root, path.Join(mount, group)); ok {
				bounds = append(bounds, b)
			}
			if group == "/" {
				break
			}
		}
	}
	return bounds
}

func (f cgroupFiles) read(root fs.FS, dir string) (bound, bool) {
	limit, ok := readNumber(root, path.Join(dir, f.limit))
	if !ok {
		return bound{}, false
	}
	usage, _ := readNumber(root, path.Join(dir, f.usage))
	stat := readTable(root, path.Join(dir, "memory.stat"))
	reclaimable := stat[f.statPrefix+"inactive_file"] + stat[f.statPrefix+"active_file"]
	return bound{"the cgroup /" + dir, limit - max(0, usage-reclaimable), limit}, true
}

func readLines(root fs.FS, name string) []string {
	text, _ := fs.ReadFile(root, name)
	return strings.Split(string(text), "\n")
}

func readNumber(root fs.FS, name string) (int64, bool) {
	n, err := strconv.ParseInt(readLines(root, name)[0], 10, 64)
	return n, err == nil
}

// readTable reads lines that begin with a name and a number.
func readTable(root fs.FS, name string) map[string]int64 {
	table := map[string]int64{}
	for _, line := range readLines(root, name) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			if n, err := strconv.ParseInt(fields[1], 10, 64); err == nil {
				table[fields[0]] = n
			}
		}
	}
	return table
}
