package shm

// Transfers are tested by the suite in package engine. These tests cover what
// only this path has.

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const token = "the token"

var writer = transport.Writer{Cluster: 1, Session: 1}

func startServer(t *testing.T, uid int) *Server {
	s, err := serve(link.Identity{Engine: transport.NewID(), Socket: transport.NewID()}, uid, link.NewTable(), token, slog.Default())
	must(t, err)
	t.Cleanup(s.Close)
	t.Cleanup(s.table.Close)
	return s
}

func TestOnlyTheRightEngineAndUserWillDo(t *testing.T) {
	ours, foreign := startServer(t, os.Geteuid()), startServer(t, os.Geteuid()+1)
	for want, holder := range map[string]link.Identity{
		"another engine": {Engine: ours.self.Engine + 1, Socket: ours.self.Socket},
		"another host":   {Engine: ours.self.Engine, Socket: transport.NewID()},
		"could not open": {Engine: ours.self.Engine},
		"unavailable":    foreign.self,
	} {
		if _, err := Dial(t.Context(), holder, writer, token, time.Minute, slog.Default()); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

func TestTheSameUserNeedsTheTokenToo(t *testing.T) {
	server := startServer(t, os.Geteuid())
	for _, other := range []string{"", "another"} {
		if _, err := Dial(t.Context(), server.self, writer, other, time.Minute, slog.Default()); !errors.Is(err, socket.ErrDenied) {
			t.Errorf("the token %q gave %v", other, err)
		}
	}
}

func TestHolderHangsUpOnABadRequest(t *testing.T) {
	server := startServer(t, os.Geteuid())
	s, err := segment.New(2*maxPopulate*segment.Chunk, segment.Options{})
	must(t, err)
	must(t, errors.Join(server.table.Expose(s), s.Close()))
	c, err := Dial(t.Context(), server.self, writer, token, time.Minute, slog.Default())
	must(t, err)
	defer c.Close()
	for _, request := range [][]uint64{{1, 2}, {2 * maxPopulate, 1}, {1<<64 - 1, 2}, {0, maxPopulate + 1}} {
		g, err := c.request(t.Context(), s.ID())
		must(t, err)
		_, err = g.conn.Write(link.Words(request...))
		must(t, err)
		if _, err := link.ReadWords(g.conn, populatedWords); (err == nil) != (request[0] == 1) {
			t.Errorf("request %v: %v", request, err)
		}
		g.close()
	}
}

// The view is not served, as if the goroutine that waits for the holder's end had yet to run.
func TestNothingMovesOnceTheHolderHasEnded(t *testing.T) {
	s, err := segment.New(segment.Chunk, segment.Options{})
	must(t, err)
	defer s.Close()
	mapping, err := segment.Map(s.File(), segment.Chunk, true)
	must(t, err)
	holder := exec.Command("sleep", "600")
	must(t, holder.Start())
	pidfd, err := unix.PidfdOpen(holder.Process.Pid, 0)
	must(t, err)
	v := newView(t.Context(), time.Second)
	v.grant = &grant{holder: processOf(pidfd), mapping: mapping, mayWrite: true}
	defer v.grant.close()
	v.populated.Store(segment.Chunk)
	close(v.ready)

	run := []transport.Range{{Local: []byte{1}}}
	must(t, errors.Join(v.move(t.Context(), transport.Write, nil, run), holder.Process.Kill()))
	_ = holder.Wait() // It says that the process was killed.
	if err := v.move(t.Context(), transport.Write, nil, run); !errors.Is(err, errStopped) {
		t.Fatalf("a write to a dead holder gave %v", err)
	}
}

// The test plays a holder that has populated nothing.
func TestAPeerTouchesOnlyWhatTheHolderHasPopulated(t *testing.T) {
	const size = 4 * segment.Chunk
	fd, err := unix.MemfdCreate("empty", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	must(t, errors.Join(err, unix.Ftruncate(fd, size)))
	defer func() { must(t, unix.Close(fd)) }()
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	must(t, err)
	g := &grant{mayWrite: true}
	g.mapping, err = segment.Map(fd, size, true)
	must(t, err)
	addr := socketAddr(transport.NewID())
	listener, err := net.ListenUnix("unix", addr)
	must(t, err)
	defer listener.Close()
	g.conn, err = net.DialUnix("unix", nil, addr)
	must(t, err)
	holder, err := listener.Accept()
	must(t, err)
	defer holder.Close()

	v, served := newView(t.Context(), 20*time.Millisecond), make(chan struct{})
	go func() {
		defer close(served)
		v.serve(g)
	}()
	defer func() {
		v.stop(nil)
		<-served
		g.close()
	}()
	write := []transport.Range{{Offset: 3*segment.Chunk - 1, Local: []byte("ab")}}
	err = v.move(t.Context(), transport.Write, nil, write)
	var stat unix.Stat_t
	must(t, unix.Fstat(fd, &stat))
	if !errors.Is(err, socket.ErrStalled) || stat.Blocks != 0 {
		t.Fatalf("with a silent holder, the peer created %d blocks and got %v", stat.Blocks, err)
	}

	go func() {
		for {
			request, err := link.ReadWords(holder, populateWords)
			if err != nil {
				return
			}
			_, _ = holder.Write(link.Words(request[0], request[1], 0))
		}
	}()
	for errors.Is(err, socket.ErrStalled) {
		err = v.move(t.Context(), transport.Write, nil, write)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if err != nil || v.exists[1] || !v.exists[2] || !v.exists[3] || string(g.mapping.Bytes()[write[0].Offset:][:2]) != "ab" {
		t.Fatalf("asked for chunks %v and got %v", v.exists, err)
	}
}

// gate is a context that holds up whoever asks it, and so keeps a copy in flight.
type gate struct {
	context.Context
	reached, open chan struct{}
}

func (g gate) Err() error {
	select {
	case g.reached <- struct{}{}:
	case <-g.open:
	}
	<-g.open
	return nil
}

func TestACopyInFlightRemainsUntilItEnds(t *testing.T) {
	for _, name := range []string{"own", "peer"} {
		t.Run(name, func(t *testing.T) {
			server := startServer(t, os.Geteuid())
			s, err := segment.New(segment.MinSize, segment.Options{})
			must(t, err)
			must(t, errors.Join(server.table.Expose(s), s.Close()))
			var mover transport.Mover = Own{server.table, writer}
			write := []transport.Range{{Region: s.ID(), Local: []byte("a")}}
			if name == "peer" {
				c, err := Dial(t.Context(), server.self, writer, token, time.Minute, slog.Default())
				must(t, err)
				defer c.Close()
				must(t, c.Move(t.Context(), transport.Write, write))
				mover = c
			}
			ctx, result := gate{context.Background(), make(chan struct{}), make(chan struct{})}, make(chan error)
			go func() { result <- mover.Move(ctx, transport.Write, write) }()
			<-ctx.reached
			revoking := transport.Roster{Cluster: 1, Next: 2}
			for range 20 {
				if len(server.table.Fence(revoking)) == 0 {
					t.Error("the session is reported gone under a running copy")
				}
				time.Sleep(time.Millisecond)
			}
			close(ctx.open)
			t.Log("the copy ended with:", <-result)
			for len(server.table.Fence(revoking)) > 0 {
				time.Sleep(time.Millisecond)
			}
		})
	}
}
