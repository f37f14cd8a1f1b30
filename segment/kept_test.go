package segment

import (
	"bytes"
	"encoding/hex"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/transport"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// keeper plays a folder's holders and their master, which knows the regions that it is told of.
type keeper struct {
	t     *testing.T
	dir   string
	known sync.Map
	log   bytes.Buffer
}

func newKeeper(t *testing.T) *keeper { return &keeper{t: t, dir: testutil.TmpfsDir(t)} }

func (k *keeper) options() Options {
	return Options{Logger: slog.New(slog.DiscardHandler), Folder: &Folder{Path: k.dir, Known: func(regions ...transport.RegionID) (transport.RegionID, error) {
		for _, region := range regions {
			if _, ok := k.known.Load(region); ok {
				return region, nil
			}
		}
		return 0, nil
	}}}
}

func (k *keeper) open(size int64) *Segment {
	options := k.options()
	options.Logger = slog.New(slog.NewTextHandler(&k.log, nil))
	s, err := New(size, options)
	check(k.t, err)
	k.t.Cleanup(func() { check(k.t, s.Close()) })
	return s
}

func (k *keeper) mount(s *Segment) *Segment {
	k.known.Delete(s.Resumes())
	k.known.Store(s.ID(), nil)
	return s
}

func (k *keeper) files() int {
	files, err := keptFiles(k.dir)
	check(k.t, err)
	return len(files)
}

func TestAFileIsTakenUpThoughItsLastHolderNeverReachedTheMaster(t *testing.T) {
	k := newKeeper(t)
	first := k.mount(k.open(MinSize + 1))
	first.Bytes()[0], first.Bytes()[MinSize] = 1, 2
	check(t, errors.Join(first.Close(), k.open(MinSize+1).Close(), k.open(MinSize+1).Close()))
	if s := k.open(MinSize + 1); s.Resumes() != first.ID() || s.ID() == first.ID() || s.Bytes()[0] != 1 || s.Bytes()[MinSize] != 2 {
		t.Fatalf("it resumes %x, not %x, or its bytes are lost", s.Resumes(), first.ID())
	}
}

func TestAFileThatCannotBeTakenUpIsReplaced(t *testing.T) {
	overwrite := func(at int64, with string) func(*keeper, string) {
		return func(k *keeper, path string) {
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			check(k.t, err)
			_, err = file.WriteAt([]byte(with), at)
			check(k.t, errors.Join(err, file.Close()))
		}
	}
	for name, c := range map[string]struct {
		harm func(k *keeper, path string)
		size int64
		why  string
	}{
		"unknown":        {func(k *keeper, _ string) { k.known.Clear() }, MinSize, "another cluster's"},
		"damaged start":  {overwrite(30, "x"), MinSize, "damaged"},
		"damaged end":    {overwrite(Chunk+MinSize, "x"), MinSize, "damaged"},
		"a later format": {overwrite(16, "\x02"), MinSize, "format version 2"},
		"resized":        {func(*keeper, string) {}, 2 * MinSize, "size"},
		"truncated":      {func(k *keeper, path string) { check(k.t, os.Truncate(path, 100)) }, MinSize, "size"},
		"cut and regrown": {func(k *keeper, path string) {
			check(k.t, errors.Join(os.Truncate(path, Chunk+1), os.Truncate(path, Chunk+MinSize+int64(os.Getpagesize()))))
		}, MinSize, "damaged"},
		"copied": {func(k *keeper, path string) {
			data, err := os.ReadFile(path)
			check(k.t, errors.Join(err, os.WriteFile(path+"-copy", data, 0o600), os.Remove(path)))
		}, MinSize, "a copy"},
		"restored from an earlier life": {func(k *keeper, path string) {
			data, err := os.ReadFile(path)
			check(k.t, errors.Join(err, k.mount(k.open(MinSize)).Close(), os.WriteFile(path, data, 0o600)))
		}, MinSize, "no record"},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKeeper(t)
			first := k.mount(k.open(MinSize))
			oldWriter, err := first.Share(7)
			check(t, errors.Join(err, first.Close()))
			defer unix.Close(oldWriter)
			c.harm(k, first.kept.path)
			s := k.open(c.size)
			_, err = unix.Pwrite(oldWriter, []byte{1}, Chunk)
			if check(t, err); s.Resumes() != 0 || s.Bytes()[0] != 0 || k.files() != 1 {
				t.Errorf("it resumes %x, has the old writer's byte, or leaves %d files", s.Resumes(), k.files())
			}
			if log := k.log.String(); !strings.Contains(log, "emptied") || !strings.Contains(log, c.why) {
				t.Errorf("the log is %q", log)
			}
		})
	}
}

func TestHoldersThatStartTogetherEachTakeOneFile(t *testing.T) {
	k := newKeeper(t)
	for round := range 20 {
		var starting sync.WaitGroup
		segments := make([]*Segment, 8)
		for i := range segments {
			starting.Go(func() {
				var err error
				if segments[i], err = New(int64(1+i%2)*MinSize, k.options()); err != nil {
					t.Error(err)
				}
			})
		}
		if starting.Wait(); t.Failed() {
			return
		}
		for _, s := range segments {
			if round > 0 && s.Resumes() == 0 {
				t.Errorf("in round %d a holder got a new file", round)
			}
			check(t, k.mount(s).Close())
		}
		if k.files() != 8 {
			t.Fatalf("there are %d files", k.files())
		}
	}
}

func TestMappersListsWhoHasTheFileMapped(t *testing.T) {
	k := newKeeper(t)
	first := k.mount(k.open(MinSize))
	mappings := map[uint64]*Mapping{}
	for _, session := range []uint64{5, 0, 1 << 40, 1, 6} {
		fd, err := first.Share(session)
		check(t, err)
		mappings[session], err = Map(fd, MinSize, session != 0)
		check(t, errors.Join(err, unix.Close(fd)))
	}
	check(t, errors.Join(first.Close(), mappings[6].Close()))
	delete(mappings, 6)
	s := k.open(MinSize)
	mappings[5].Bytes()[9] = 1
	if got := slices.Sorted(slices.Values(s.Mappers())); !slices.Equal(got, []uint64{1, 5, 1 << 40}) || s.Bytes()[9] != 1 {
		t.Errorf("the mappers are %v, or one has other memory", got)
	}
	for _, m := range mappings {
		check(t, m.Close())
	}
	if got := s.Mappers(); got != nil {
		t.Errorf("the mappers are %v", got)
	}
}

func TestAFolderThatWillNotDoIsRefusedWithTheCure(t *testing.T) {
	options := newKeeper(t).options()
	if _, err := New(1<<49, options); !errors.Is(err, ErrNoMemory) {
		t.Errorf("too large a segment gave %v", err)
	}
	options.Folder.Path = "/proc"
	if _, err := New(MinSize, options); err == nil || !strings.Contains(err.Error(), "neither tmpfs nor hugetlbfs") {
		t.Errorf("another file system gave %v", err)
	}
}

func TestTheLabelKeepsItsFormat(t *testing.T) {
	l := label{Magic: labelMagic, Version: labelVersion, Size: 1 << 20, Boot: [32]byte{1}, Inode: 2, Regions: [2]uint64{3, 4}}
	const stored = "6d6f6f6e63616b652d7365676d656e7401000000000000000000100000000000010000000000000000000000000000000000" +
		"0000000000000000000000000000020000000000000003000000000000000400000000000000bea2e6bb"
	if got := hex.EncodeToString(l.encode()); got != stored {
		t.Errorf("version 1 is now %s", got)
	}
}
