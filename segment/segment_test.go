package segment

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"unsafe"

	"golang.org/x/sys/unix"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t testing.TB, size int64) *Segment {
	s, err := New(size, Options{})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func TestPopulatesEveryPageAndKeepsEarlyWrites(t *testing.T) {
	const size = 16*Chunk + 5
	s := create(t, size)
	for offset := size - 1; offset > 0; offset -= Chunk / 2 {
		s.Bytes()[offset] = 'x'
	}
	s.populating.Wait()
	var stat unix.Stat_t
	must(t, unix.Fstat(s.File(), &stat))
	if s.Populated() != size || stat.Blocks*512 < size || len(s.Bytes()) != size {
		t.Fatalf("populated %d bytes; the file has %d", s.Populated(), stat.Blocks*512)
	}
	for offset := size - 1; offset > 0; offset -= Chunk / 2 {
		if s.Bytes()[offset] != 'x' {
			t.Fatalf("the byte at %d was lost", offset)
		}
	}
}

func TestANewSegmentIsNewMemory(t *testing.T) {
	old := create(t, MinSize)
	peer, err := Map(old.File(), old.Size(), true)
	must(t, err)
	defer peer.Close()
	old.Bytes()[0] = 'a'
	must(t, old.Close())
	fresh := create(t, MinSize)
	peer.Bytes()[1] = 'b'
	if fresh.ID() == old.ID() || string(fresh.Bytes()[:2]) != "\x00\x00" || string(peer.Bytes()[:2]) != "ab" {
		t.Fatalf("the new segment begins %q and the old %q", fresh.Bytes()[:2], peer.Bytes()[:2])
	}
}

func TestOnlySealedFilesAreMapped(t *testing.T) {
	s := create(t, MinSize)
	if unix.Ftruncate(s.File(), 0) == nil {
		t.Error("a segment can be shrunk")
	}
	if _, err := Map(s.File(), MinSize+1, true); err == nil {
		t.Error("mapped more than the file has")
	}
	unsealed, err := unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC)
	must(t, errors.Join(err, unix.Ftruncate(unsealed, MinSize)))
	if _, err := Map(unsealed, MinSize, true); err == nil {
		t.Error("mapped a file that can shrink")
	}
	must(t, unix.Close(unsealed))
}

func TestAForkedChildGetsNoMapping(t *testing.T) {
	s := create(t, MinSize)
	smaps, err := os.ReadFile("/proc/self/smaps")
	must(t, err)
	_, entry, _ := strings.Cut(string(smaps), fmt.Sprintf("\n%x-", uintptr(unsafe.Pointer(&s.Bytes()[0]))))
	_, flags, _ := strings.Cut(entry, "VmFlags:")
	if flags, _, _ = strings.Cut(flags, "\n"); !strings.Contains(flags, " dc") {
		t.Fatalf("the mapping's flags are %q", flags)
	}
}

func TestBadSizes(t *testing.T) {
	for _, c := range []struct {
		size, page int64
		want       string
	}{
		{MinSize - 1, 0, "too small"},
		{-1, 0, "too small"},
		{MinSize, 4096, "use 2MB or 1GB"},
		{1 << 62, 0, "on any host"},
		{1 << 49, 0, "512 TiB does not fit"},
		{1 << 44, 2 << 20, "8388608 free huge pages of 2 MiB"},
	} {
		if _, err := New(c.size, Options{HugePageSize: c.page}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%d bytes on pages of %d: got %v; want %q", c.size, c.page, err, c.want)
		}
	}
}

// Each case leaves 3 GiB.
func TestBudget(t *testing.T) {
	const giB = 1 << 30
	for name, c := range map[string]struct {
		files map[string]any
		want  string
	}{
		"host": {map[string]any{
			"proc/meminfo":             "MemTotal: 8388608 kB\nMemAvailable: 3145728 kB\n",
			"proc/self/cgroup":         "0::/\n",
			"sys/fs/cgroup/memory.max": "max\n",
		}, "the host has 1 GiB left of 8 GiB"},
		"cgroup v2, limited above": {map[string]any{
			"proc/self/cgroup":                 "0::/pod/app\n",
			"sys/fs/cgroup/pod/app/memory.max": "max\n",
			"sys/fs/cgroup/pod/memory.max":     int64(4 * giB),
			"sys/fs/cgroup/pod/memory.current": int64(2 * giB),
			"sys/fs/cgroup/pod/memory.stat":    fmt.Sprintln("inactive_file", giB),
		}, "cgroup/pod has 1 GiB left of 4 GiB"},
		"cgroup v1, in a container": {map[string]any{
			"proc/self/cgroup":                           "5:cpu:/x\n4:memory:/docker/abc\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": int64(5 * giB),
			"sys/fs/cgroup/memory/memory.usage_in_bytes": int64(3 * giB),
			"sys/fs/cgroup/memory/memory.stat":           fmt.Sprintln("total_active_file", giB),
		}, "cgroup/memory has 1 GiB left of 5 GiB"},
	} {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{}
			for file, text := range c.files {
				root[file] = &fstest.MapFile{Data: fmt.Append(nil, text)}
			}
			var l ledger
			first, second := &Segment{size: 2 * giB}, &Segment{size: 2 * giB}
			must(t, l.claim(first, root))
			err := l.claim(second, root)
			if !errors.Is(err, ErrNoMemory) || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "segment of 2 GiB") {
				t.Fatalf("got %v; want %q", err, c.want)
			}
			first.populated.Store(giB) // The kernel's figures count that part.
			must(t, l.claim(second, root))
			l.release(first)
			must(t, l.claim(&Segment{size: giB}, root))
		})
	}
}
