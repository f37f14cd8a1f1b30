package disk

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

const cluster = 7

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type rig struct {
	*Disk
	reader *load.Reader
	window []byte
	close  func()
}

func open(t *testing.T, root string) *rig {
	return openIn(t, root, slog.New(slog.NewTextHandler(t.Output(), nil)))
}

func openIn(t testing.TB, root string, log *slog.Logger) *rig {
	d, err := Open(root, Options{Limit: 1 << 30, Logger: log})
	must(t, err)
	_, err = d.Join(cluster)
	must(t, err)
	window, err := unix.Mmap(-1, 0, load.WindowSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var server load.Server
	remove := server.Add(d, window, 1)
	port := socket.Serve(listener, socket.Handlers{socket.ProtoDisk: server.Serve}, socket.Security{}, log)
	r := &rig{Disk: d, window: window}
	dial := func(ctx context.Context) (net.Conn, error) {
		return socket.Dial(ctx, listener.Addr().String(), socket.ProtoDisk, socket.Security{})
	}
	r.reader = load.NewReader(t.Context(), dial, time.Minute, func(_ context.Context, _ uint64, copies []load.Copy) error {
		for _, c := range copies {
			copy(c.Local, window[c.Offset:])
		}
		return nil
	})
	r.close = func() {
		r.close = func() {}
		r.reader.CloseIdle()
		port.Close()
		remove()
		must(t, d.Close())
		must(t, unix.Munmap(window))
	}
	t.Cleanup(func() { r.close() })
	return r
}

func contentsOf(sizes []int) (contents [][]byte) {
	for i, size := range sizes {
		contents = append(contents, make([]byte, size))
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(contents[i])
	}
	return contents
}

// store appends random values, whose versions count from 1.
func (r *rig) store(t testing.TB, sizes ...int) (file uint64, contents [][]byte) {
	var values []Value
	for i, size := range sizes {
		values = append(values, Value{[]byte("key"), uint64(i + 1), int64(size)})
	}
	contents = contentsOf(sizes)
	file, err := r.Append(values, func(parts []Part) error {
		for _, p := range parts {
			copy(p.Into, contents[p.Index][p.Offset:])
		}
		return nil
	})
	must(t, err)
	return file, contents
}

// readable says for each value whether it can be read, with "y" or "n". Wrong bytes fail the test.
func (r *rig) readable(t *testing.T, file uint64, contents [][]byte) (answers string) {
	t.Helper()
	var wants []load.Want
	for i, value := range contents {
		wants = append(wants, load.Want{File: file, Version: uint64(i + 1), Size: uint64(len(value)), Local: make([]byte, len(value))})
	}
	missing, err := r.reader.Read(t.Context(), r.ID(), wants)
	must(t, err)
	for i, w := range wants {
		if !missing[w.Version] && !bytes.Equal(w.Local, contents[i]) {
			t.Fatalf("value %d has wrong bytes", i)
		}
		answers += map[bool]string{false: "y", true: "n"}[missing[w.Version]]
	}
	return answers
}

func TestValuesOfAnySizeReadWholeAndInRangesAfterARestart(t *testing.T) {
	root := t.TempDir()
	r := open(t, root)
	file, contents := r.store(t, 1, Block-1, Block, 3, bufferSize+Block+1, sector, 5<<20+7, 3<<20)
	r.close()
	r = open(t, root)
	if got := r.readable(t, file, contents); strings.Contains(got, "n") {
		t.Fatal(got)
	}
	random := rand.New(rand.NewPCG(1, 1))
	var wants []load.Want
	for range 300 {
		i := random.IntN(len(contents))
		offset := random.IntN(len(contents[i]))
		for n := 0; n < 3 && offset < len(contents[i]); n++ {
			local := make([]byte, 1+random.IntN(min(len(contents[i])-offset, 1<<random.IntN(22))))
			wants = append(wants, load.Want{File: file, Version: uint64(i + 1), Size: uint64(len(contents[i])), Offset: uint64(offset), Local: local})
			offset += len(local)
		}
	}
	missing, err := r.reader.Read(t.Context(), r.ID(), wants)
	for _, w := range wants {
		if err != nil || len(missing) > 0 || !bytes.HasPrefix(contents[w.Version-1][w.Offset:], w.Local) {
			t.Fatalf("%d bytes at %d of value %d are wrong; %v, %v", len(w.Local), w.Offset, w.Version, missing, err)
		}
	}
}

func TestDamageIsAMiss(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(values, dir string) error
		want   string
	}{
		"a flipped bit": {func(values, _ string) error {
			data, _ := os.ReadFile(values)
			data[150_000] ^= 1
			return os.WriteFile(values, data, 0)
		}, "yny"},
		"a file cut short": {func(values, _ string) error { return os.Truncate(values, 199_999) }, "ynn"},
		"a lost file":      {func(values, _ string) error { return os.Remove(values) }, "nnn"},
		"a lost index":     {func(_, dir string) error { return os.RemoveAll(filepath.Join(dir, indexFolder)) }, "nnn"},
		"a damaged index": {func(_, dir string) error {
			manifests, _ := filepath.Glob(filepath.Join(dir, indexFolder, "MANIFEST*"))
			return os.WriteFile(manifests[len(manifests)-1], bytes.Repeat([]byte("junk"), 9000), 0)
		}, "nnn"},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			r := open(t, root)
			file, contents := r.store(t, 100_000, 100_000, 100_000)
			values := r.files[0].Name()
			r.close()
			must(t, c.damage(values, r.dir))
			r = open(t, root)
			if got := r.readable(t, file, contents); got != c.want {
				t.Fatalf("readable: %s, want %s", got, c.want)
			}
			if file, contents = r.store(t, 10); r.readable(t, file, contents) != "y" {
				t.Fatal("a new value cannot be read")
			}
		})
	}
}

func TestDamageDeepInTheIndexEndsWithARestart(t *testing.T) {
	root := t.TempDir()
	r := open(t, root)
	r.store(t, slices.Repeat([]int{1}, 2000)...)
	must(t, r.index.db.Flush())
	r.close()
	tables, _ := filepath.Glob(filepath.Join(r.dir, indexFolder, "*.sst"))
	data, err := os.ReadFile(tables[0])
	must(t, err)
	data[len(data)/2] ^= 1
	must(t, os.WriteFile(tables[0], data, 0))
	r = open(t, root)
	if records, err := r.Records(Record{}, 2000); err == nil && len(records) > 0 {
		t.Fatal("the damage went unnoticed")
	}
	r.close()
	records, err := open(t, root).Records(Record{}, 2000)
	if err != nil || len(records) > 0 {
		t.Fatalf("after a restart it has %d records, and %v", len(records), err)
	}
}

func TestDroppingTakesRecordAndBytes(t *testing.T) {
	r := open(t, t.TempDir())
	file, contents := r.store(t, 1000, 1<<20, 1000)
	before := r.used()
	must(t, r.Drop([]Record{{File: file, Version: 2}, {File: 99, Version: 1}}))
	data, err := os.ReadFile(r.files[0].Name())
	must(t, err)
	if got := r.readable(t, file, contents); got != "yny" || !bytes.Equal(data[1000:][:1<<20], make([]byte, 1<<20)) || r.used() > before-1<<19 {
		t.Fatalf("readable: %s, in %d bytes", got, r.used())
	}
	must(t, r.Drop([]Record{{File: file, Version: 1}, {File: file, Version: 3}}))
	if left, _ := filepath.Glob(filepath.Join(r.dir, "*"+fileSuffix)); left != nil {
		t.Fatalf("%v is left", left)
	}
}

func TestTheLimitCoversTheWholeFolder(t *testing.T) {
	const size = 256 << 10
	root := t.TempDir()
	d, err := Open(root, Options{Limit: MinLimit})
	must(t, err)
	defer func() { must(t, d.Close()) }()
	_, err = d.Join(cluster)
	must(t, err)
	for range 2 * MinLimit / size {
		for d.Crowded(size) {
			must(t, d.DropOldest())
		}
		(&rig{Disk: d}).store(t, size)
		var taken int64
		must(t, filepath.WalkDir(d.Dir(), func(path string, _ os.DirEntry, _ error) error {
			if stat := new(unix.Stat_t); unix.Stat(path, stat) == nil {
				taken += stat.Blocks * 512
			}
			return nil
		}))
		if taken > MinLimit {
			t.Fatalf("the folder takes %d bytes", taken)
		}
	}
	if records, _ := d.Records(Record{}, 1000); d.files[len(d.files)-1].number-d.files[0].number < filesPerLimit*3/4 {
		t.Errorf("the index leaves room for only %d files, with %d records", len(d.files), len(records))
	}
}

func TestNothingOfOneClusterReachesAnother(t *testing.T) {
	r := open(t, t.TempDir())
	file, contents := r.store(t, 10)
	old := r.ID()
	_, err := r.Join(cluster + 1)
	must(t, err)
	if _, err := r.reader.Read(t.Context(), old, []load.Want{{File: file, Version: 1, Size: 10, Local: make([]byte, 10)}}); err == nil {
		t.Fatal("the disk answered to its old id")
	}
	if r.readable(t, file, contents) != "n" {
		t.Fatal("the value was read")
	}
}

func TestHoldersShareARootAndRefuseAnUnknownFormat(t *testing.T) {
	root := t.TempDir()
	first, second := open(t, root), open(t, root)
	if first.dir == second.dir {
		t.Fatal("both have", first.dir)
	}
	first.close()
	must(t, os.WriteFile(filepath.Join(first.dir, formatFile), []byte("2\n"), 0))
	if _, err := Open(root, Options{}); err == nil || !strings.Contains(err.Error(), `version "2" and this build reads version 1`) {
		t.Fatal(err)
	}
}

func TestAPieceOutsideItsValueIsRefused(t *testing.T) {
	r := open(t, t.TempDir())
	file, _ := r.store(t, 2*Block, 10)
	for _, p := range []*wire.Piece{{Offset: 1, Length: Block}, {Length: 2*Block + 10}, {Offset: ^uint64(Block - 1), Length: Block}, {Length: 5}} {
		p.File, p.Version = file, 1
		if _, err := r.read(r.ID(), p, r.buffer); err == nil {
			t.Errorf("%v was read", p)
		}
	}
}
