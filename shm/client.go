package shm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

// ErrUnavailable reports that this path does not lead to the holder, or no
// longer does. Another may, and nothing of the failed call is still on its way.
var ErrUnavailable = errors.New("shared memory is unavailable")

// Client is the shared-memory path to one engine. It implements transport.Mover.
type Client struct {
	holder link.Identity
	writer transport.Writer
	token  string
	stall  time.Duration
	log    *slog.Logger

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mu    sys.Mutex
	views map[transport.RegionID]*view
}

// Dial returns a client of holder, once it has found that very engine on this host.
func Dial(ctx context.Context, holder link.Identity, as transport.Writer, token string, stall time.Duration,
	log *slog.Logger,
) (*Client, error) {
	if holder.Socket == 0 {
		return nil, fmt.Errorf("%w: the holder could not open its Unix socket", ErrUnavailable)
	}
	c := &Client{holder: holder, writer: as, token: token, stall: stall, log: log, views: map[transport.RegionID]*view{}}
	// This request only tests the way. No region has the id zero, so a refusal shows that the holder is there.
	g, err := c.request(ctx, 0)
	if err == nil {
		g.close()
	} else if !transport.IsRefusal(err) {
		return nil, err
	}
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

// Close ends the copies in progress, and returns when everything is unmapped.
func (c *Client) Close() {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.running.Wait()
}

// Disconnect has the regions unmapped in the background. No call may be in progress, and the next maps its region again.
func (c *Client) Disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.views {
		v.stop(errStopped)
	}
}

// Prepare maps a region. Its page tables are then filled in the background.
func (c *Client) Prepare(ctx context.Context, id transport.RegionID) error {
	return c.move(ctx, transport.Read, nil, id, nil)
}

// Move implements transport.Mover.
func (c *Client) Move(ctx context.Context, op transport.Op, ranges []transport.Range) error {
	return c.MoveDevice(ctx, op, nil, ranges)
}

// MoveDevice is Move for ranges that are all in the memory of device, or in the host's if that is nil.
func (c *Client) MoveDevice(ctx context.Context, op transport.Op, device *gpu.Device, ranges []transport.Range) error {
	return transport.EachRegion(ranges, func(id transport.RegionID, run []transport.Range) error {
		err := c.move(ctx, op, device, id, run)
		if errors.Is(err, errStopped) {
			// The holder stopped the mapping without a reason. A new request either succeeds or is told why.
			err = c.move(ctx, op, device, id, run)
		}
		return err
	})
}

func (c *Client) move(ctx context.Context, op transport.Op, device *gpu.Device, id transport.RegionID, run []transport.Range) error {
	v, err := c.acquire(id)
	if err != nil {
		return err
	}
	defer v.users.Done()
	return v.move(ctx, op, device, run)
}

// acquire returns the view of a region, which is not unmapped before users.Done.
func (c *Client) acquire(id transport.RegionID) (*view, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil, errStopped
	}
	v := c.views[id]
	if v == nil || v.life.Err() != nil {
		v = newView(c.life, c.stall)
		c.views[id] = v
		c.running.Go(func() { c.keep(id, v) })
	}
	v.users.Add(1)
	return v, nil
}

// keep maps a view's region, and unmaps it once the view has stopped and its copies have ended.
func (c *Client) keep(id transport.RegionID, v *view) {
	g, err := c.request(v.life, id)
	if err == nil {
		defer g.close() // Hanging up tells the holder that we write no more, so it comes last.
		if g.mayWrite { // Memory that is mapped read-only cannot be pinned on every GPU.
			defer gpu.NewPinner(g.mapping.Bytes(), func() int64 { return int64(v.populated.Load()) }, c.log).Close()
		}
		v.serve(g)
	} else {
		v.stop(err)
	}
	c.mu.Lock()
	if c.views[id] == v {
		delete(c.views, id)
	}
	c.mu.Unlock()
	v.users.Wait()
}

// grant is a mapped region with the link that it came by.
type grant struct {
	conn      *net.UnixConn
	holder    process
	mapping   *segment.Mapping
	mayWrite  bool
	populated uint64
}

func (g *grant) close() {
	if g.conn != nil {
		hangUp(g.conn)
	}
	g.holder.close()
	if g.mapping != nil {
		_ = g.mapping.Close()
	}
}

// request asks the holder for a region.
func (c *Client) request(ctx context.Context, id transport.RegionID) (*grant, error) {
	g := new(grant)
	err := socket.Patiently(ctx, c.stall, func(ctx context.Context) error { return c.handshake(ctx, id, g) })
	if err == nil {
		return g, nil
	}
	g.close()
	if transport.IsRefusal(err) || errors.Is(err, socket.ErrStalled) {
		return nil, err
	}
	return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func (c *Client) handshake(ctx context.Context, id transport.RegionID, g *grant) (err error) {
	g.conn, err = net.DialUnix("unix", nil, socketAddr(c.holder.Socket))
	if errors.Is(err, syscall.ECONNREFUSED) {
		return errors.New("the holder is on another host or in another network namespace")
	}
	if err != nil {
		return err
	}
	disarm := context.AfterFunc(ctx, func() { hangUp(g.conn) })
	defer func() {
		if !disarm() {
			err = ctx.Err() // Having hung up, we must not write.
		}
	}()
	if g.holder, err = sameUser(g.conn, os.Geteuid()); err != nil {
		return err
	}
	if err := socket.EnterLocal(g.conn, c.token); err != nil {
		return err
	}
	if _, err := g.conn.Write(link.Words(c.writer.Cluster, c.writer.Session, uint64(id))); err != nil {
		return err
	}
	welcome, files, err := readWelcome(g.conn)
	for _, fd := range files {
		defer unix.Close(fd)
	}
	if err != nil {
		return err
	}
	// A status has one byte, and a larger number must not wrap around to success or a refusal.
	switch engine, status := welcome[0], transport.Status(min(welcome[1], math.MaxUint8)); {
	case engine != c.holder.Engine:
		return errors.New("the holder's Unix socket belongs to another engine")
	case status != 0:
		return status.Err()
	case len(files) != 1:
		return errors.New("the segment's descriptor did not arrive; if descriptors ran out, raise ulimit -n")
	}
	g.mayWrite, g.populated = welcome[3] == 1, welcome[4]
	g.mapping, err = segment.Map(files[0], int64(welcome[2]), g.mayWrite)
	return err
}

func readWelcome(conn *net.UnixConn) (welcome []uint64, files []int, err error) {
	message, control := make([]byte, 8*welcomeWords), make([]byte, unix.CmsgSpace(4))
	n, controlLen, _, _, err := conn.ReadMsgUnix(message, control)
	if err != nil {
		return nil, nil, err
	}
	if parts, _ := unix.ParseSocketControlMessage(control[:controlLen]); len(parts) > 0 {
		files, _ = unix.ParseUnixRights(&parts[0])
	}
	welcome, err = link.ReadWords(io.MultiReader(bytes.NewReader(message[:n]), conn), welcomeWords)
	return welcome, files, err
}
