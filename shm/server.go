package shm

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

const (
	helloTimeout = 10 * time.Second
	acceptRetry  = 50 * time.Millisecond
)

// Server hands an engine's segments to peers on the same host.
type Server struct {
	self     link.Identity
	uid      int
	token    string
	table    *link.Table
	log      *slog.Logger
	listener *net.UnixListener
	life     context.Context
	end      context.CancelFunc
	running  sync.WaitGroup
}

// Serve listens on the socket that self names.
func Serve(self link.Identity, table *link.Table, token string, log *slog.Logger) (*Server, error) {
	return serve(self, os.Geteuid(), table, token, log)
}

func serve(self link.Identity, uid int, table *link.Table, token string, log *slog.Logger) (*Server, error) {
	listener, err := net.ListenUnix("unix", socketAddr(self.Socket))
	if err != nil {
		return nil, err
	}
	s := &Server{self: self, uid: uid, token: token, table: table, log: log, listener: listener}
	s.life, s.end = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s, nil
}

// Close tells the peers to unmap, and does not wait for them.
func (s *Server) Close() {
	s.end()
	_ = s.listener.Close()
	s.running.Wait()
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.log.Warn("cannot accept a same-host peer; if descriptors ran out, raise ulimit -n", "error", err)
			time.Sleep(acceptRetry)
			continue
		}
		s.running.Go(func() { s.handle(conn) })
	}
}

func (s *Server) handle(conn *net.UnixConn) {
	defer hangUp(conn)
	defer context.AfterFunc(s.life, func() { hangUp(conn) })()
	peer, err := sameUser(conn, s.uid)
	if err != nil {
		return
	}
	defer peer.close()
	peer.onExit(func() { hangUp(conn) })

	_ = conn.SetReadDeadline(time.Now().Add(helloTimeout))
	if err := socket.ReceiveLocal(conn, s.token); err != nil {
		if errors.Is(err, socket.ErrDenied) {
			s.log.Warn("refused a process on this host", "error", err)
		}
		return
	}
	hello, err := link.ReadWords(conn, helloWords)
	if err != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	l, err := s.table.Admit(transport.Writer{Cluster: hello[0], Session: hello[1]}, link.Mapped)
	if err != nil {
		return
	}
	defer l.Leave()
	region, err := l.Pin(transport.RegionID(hello[2]))
	if err == nil && (region.Segment == nil || !region.Segment.CanShare()) {
		err = transport.ErrNoMapping
	}
	if err != nil {
		_, _ = conn.Write(link.Words(s.self.Engine, uint64(transport.StatusOf(err)), 0, 0, 0))
		return
	}
	s.share(conn, l, region.Segment, hello[1]*wire.Flag(l.MayWrite))

	// Whatever ended the service, the peer may still be copying. The link stays,
	// and with it the session in Fence's answer, until the peer hangs up or dies.
	l.Unpin()
	_ = conn.CloseWrite()
	_ = conn.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, conn)
}

// share passes the file, and then populates on request until the link is stopped.
func (s *Server) share(conn *net.UnixConn, l *link.Link, seg *segment.Segment, writingSession uint64) {
	interrupted := make(chan struct{})
	disarm := context.AfterFunc(l.Context(), func() {
		_ = conn.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	defer func() {
		if !disarm() {
			<-interrupted // A deadline set any later would end handle's last read, as if the peer had hung up.
		}
	}()

	welcome := link.Words(s.self.Engine, 0, uint64(seg.Size()), wire.Flag(l.MayWrite), uint64(seg.Populated()))
	fd, err := seg.Share(writingSession)
	if err != nil {
		s.log.Warn("cannot share a segment with a same-host peer; if descriptors ran out, raise ulimit -n", "error", err)
		return
	}
	_, _, err = conn.WriteMsgUnix(welcome, unix.UnixRights(fd), nil)
	_ = unix.Close(fd)
	for err == nil {
		err = s.populate(conn, seg)
	}
}

func (s *Server) populate(conn io.ReadWriter, seg *segment.Segment) error {
	request, err := link.ReadWords(conn, populateWords)
	if err != nil {
		return err
	}
	first, count := request[0], request[1]
	if err := transport.CheckBounds(first, count, uint64(chunksIn(seg.Size()))); err != nil || count > maxPopulate {
		return transport.ErrBounds
	}
	if err := seg.Populate(int64(first)*segment.Chunk, int64(count)*segment.Chunk); err != nil {
		s.log.Warn("cannot populate a segment for a peer; free some memory or mount a smaller one", "error", err)
		return err
	}
	_, err = conn.Write(link.Words(first, count, uint64(seg.Populated())))
	return err
}

func chunksIn(size int64) int64 { return (size + segment.Chunk - 1) / segment.Chunk }
