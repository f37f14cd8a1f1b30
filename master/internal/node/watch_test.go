package node

import (
	"log/slog"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/testutil"
)

// slowFiles stands for the votes' file and a snapshot's. Each write takes delay.
type slowFiles struct {
	raft.StableStore
	raft.SnapshotSink
	delay time.Duration
}

func (f slowFiles) Write(p []byte) (int, error) {
	time.Sleep(f.delay)
	return len(p), nil
}

func (f slowFiles) SetUint64([]byte, uint64) error { return f.Set(nil, nil) }
func (f slowFiles) Set(_, value []byte) error {
	_, err := f.Write(value)
	return err
}

func TestWhichWritesStallAMember(t *testing.T) {
	term := func(n *Node, f slowFiles) { _ = votes{f, n}.SetUint64(nil, 0) }
	vote := func(n *Node, f slowFiles) { _ = votes{f, n}.Set(nil, nil) }
	snapshot := func(n *Node, f slowFiles) {
		_, _ = (&snapshotSink{SnapshotSink: f, store: n.snapshots.(*snapshots)}).Write(nil)
	}
	for name, test := range map[string]struct {
		write  func(*Node, slowFiles)
		delay  time.Duration
		stalls bool
	}{
		"a term that hangs":     {term, 10 * time.Second, true},
		"a vote that hangs":     {vote, 10 * time.Second, true},
		"very slow votes":       {vote, 430 * time.Millisecond, true},
		"slow votes":            {vote, 130 * time.Millisecond, false},
		"a snapshot that hangs": {snapshot, 10 * time.Second, true},
		"a very slow snapshot":  {snapshot, 2 * time.Second, false},
	} {
		t.Run(name, func(t *testing.T) {
			testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
				n, err := Start(Config{Dir: t.TempDir(), FSM: emptyFSM{}, Fail: func(err error) { t.Error(err) }, Alone: true,
					Network: network.Host("127.0.0.1"), Logger: slog.New(slog.DiscardHandler)})
				must(t, err)
				defer func() { must(t, n.Close()) }()
				for start := time.Now(); time.Since(start) < 10*time.Second; {
					test.write(n, slowFiles{delay: test.delay})
				}
				if n.stalled() != test.stalls {
					t.Fatalf("the disk is %v", n.DiskHealth())
				}
				if time.Sleep((stalledStrain + 1) * lookInterval); n.stalled() {
					t.Fatal("the disk has not recovered")
				}
			})
		})
	}
}

// slowSyncs delays the sync of each file that is opened for that purpose.
type slowSyncs struct {
	vfs.FS
	delay time.Duration
}

func (s slowSyncs) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := s.FS.Open(name, options...)
	if err != nil {
		return nil, err
	}
	return slowSync{file, s.delay}, nil
}

type slowSync struct {
	vfs.File
	delay time.Duration
}

func (s slowSync) Sync() error {
	time.Sleep(s.delay)
	return s.File.Sync()
}

func TestALongLastSyncIsNoHangWhileItGetsOn(t *testing.T) {
	for delay, hangs := range map[time.Duration]bool{3 * time.Second: false, 10 * time.Second: true} {
		testutil.Simulate(t, func(t *testing.T, network *testutil.Network) {
			n, err := Start(Config{Dir: t.TempDir(), FSM: emptyFSM{}, Fail: func(err error) { t.Error(err) }, Alone: true,
				Network: network.Host("127.0.0.1"), LogFS: slowSyncs{vfs.Default, delay}, Logger: slog.New(slog.DiscardHandler)})
			must(t, err)
			start, closed, stalled := time.Now(), make(chan error, 1), false
			go func() { closed <- n.Close() }()
			for ; len(closed) == 0; time.Sleep(lookInterval) {
				stalled = stalled || n.stalled()
			}
			must(t, <-closed)
			if took := time.Since(start); stalled != hangs || took < 10*time.Second {
				t.Fatalf("with syncs of %v, closing took %v, and stalled is %v", delay, took, stalled)
			}
		})
	}
}
