package datadir

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func boot(id string) func() (string, error) { return func() (string, error) { return id, nil } }

func open(t *testing.T, path, bootID string) *Dir {
	t.Helper()
	d, err := Open(path, boot(bootID))
	must(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// files maps the names of files, from a folder down, to their content.
type files map[string]string

func (f files) write(t *testing.T, dir string) string {
	for name, content := range f {
		path := filepath.Join(dir, name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
	}
	return dir
}

func read(t *testing.T, dir string) files {
	found := files{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		found[name] = string(content)
		return err
	}))
	return found
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v; want an error with %q", err, words)
	}
}

func TestAFolderKeepsItsMemberAndNoTwoShareOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "not", "yet", "there")
	first := open(t, path, "boot")
	if first.Member() == "" || first.Started() || first.Member() == open(t, t.TempDir(), "boot").Member() {
		t.Fatalf("a new folder has the label %+v", first.label)
	}
	must(t, errors.Join(first.MarkStarted(), first.Close()))
	if again := open(t, path, "boot"); again.Member() != first.Member() || !again.Started() {
		t.Fatalf("the label %+v came back as %+v", first.label, again.label)
	}
}

func TestOneMasterAtATimeHasAFolder(t *testing.T) {
	path := t.TempDir()
	first := open(t, path, "boot")
	_, err := Open(path, nil)
	wantError(t, err, "another master uses it")
	must(t, first.Close())
	open(t, path, "boot")
}

func TestANewDiskAndAnInterruptedFirstStartCountAsEmpty(t *testing.T) {
	path := files{"lost+found/1": "", labelName + ".new": `{"form`}.write(t, t.TempDir())
	must(t, open(t, path, "boot").Close())
	open(t, path, "boot")
}

func TestAFolderThatIsNotOursToReadIsRefusedAndKept(t *testing.T) {
	const damaged = "Move it away to start afresh"
	for name, test := range map[string]struct {
		files files
		want  string
	}{
		"foreign":        {files{"thesis.tex": "years of work"}, `holds "thesis.tex"`},
		"lost label":     {files{"raft/votes.db": "votes"}, "not a master's data folder"},
		"empty label":    {files{labelName: "", "raft/votes.db": "votes"}, damaged},
		"cut-off label":  {files{labelName: `{"format":1,"mem`}, damaged},
		"without member": {files{labelName: `{"format":1}`, "raft/votes.db": "votes"}, damaged},
		"later format":   {files{labelName: `{"format":1000,"unsynced_in":"earlier"}`, "raft/votes.db": "votes"}, "format version 1000"},
	} {
		t.Run(name, func(t *testing.T) {
			path := test.files.write(t, t.TempDir())
			for range 2 { // A refusal must not keep the lock.
				_, err := Open(path, boot("boot"))
				wantError(t, err, test.want)
			}
			if left := read(t, path); !maps.Equal(left, test.files) {
				t.Fatalf("the folder now holds %v", left)
			}
		})
	}
}

func TestOnlyARebootUnderAnUnsyncedLogDropsTheStores(t *testing.T) {
	for name, test := range map[string]struct {
		synced   bool
		nextBoot string
		dropped  bool
	}{
		"killed":                 {false, "first", false},
		"power lost":             {false, "second", true},
		"stopped, then rebooted": {true, "second", false},
	} {
		t.Run(name, func(t *testing.T) {
			path := t.TempDir()
			d := open(t, path, "first")
			files{"votes.db": "votes"}.write(t, d.Stores())
			must(t, errors.Join(d.MarkStarted(), d.MarkUnsynced()))
			if test.synced {
				must(t, d.MarkSynced())
			}
			must(t, d.Close())

			d = open(t, path, test.nextBoot)
			if _, kept := read(t, path)["raft/votes.db"]; d.Dropped != test.dropped || kept == test.dropped || d.Started() == test.dropped {
				t.Fatalf("dropped: %v, stores kept: %v, started: %v", d.Dropped, kept, d.Started())
			}
			// A drop happens once, and a log that is still unsynced stays marked.
			must(t, d.Close())
			if dropped := open(t, path, "third").Dropped; dropped != (!test.synced && !test.dropped) {
				t.Fatalf("dropped at the next reboot: %v", dropped)
			}
		})
	}
}

func TestAnUnsyncedLogNeedsABootID(t *testing.T) {
	for name, unknown := range map[string]func() (string, error){
		"unreadable": func() (string, error) { return "", fs.ErrNotExist },
		"empty":      boot(""),
	} {
		t.Run(name, func(t *testing.T) {
			d, err := Open(t.TempDir(), unknown)
			must(t, err)
			defer d.Close()
			wantError(t, d.MarkUnsynced(), "--raft_sync=always")

			unsynced := files{labelName: `{"format":1,"member":"M","started":true,"unsynced_in":"first"}`, "raft/votes.db": "votes"}
			path := unsynced.write(t, t.TempDir())
			_, err = Open(path, unknown)
			wantError(t, err, "cannot tell whether the host has rebooted")
			if left := read(t, path); !maps.Equal(left, unsynced) {
				t.Fatalf("the folder now holds %v", left)
			}
		})
	}
}

func TestAFolderWhoseLogAnotherHostHasOpenIsKept(t *testing.T) {
	path := t.TempDir()
	d := open(t, path, "one host")
	must(t, errors.Join(d.MarkUnsynced(), d.Close(), os.MkdirAll(d.Stores()+"/log", 0o700)))
	lock, err := vfs.Default.Lock(d.Stores() + "/log/LOCK")
	must(t, err)
	defer lock.Close()
	_, err = Open(path, boot("another"))
	wantError(t, err, "another master uses it")
}
