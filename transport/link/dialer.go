package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/security"
	"github.com/mooncake/mooncake/transport"
)

const (
	// maxUnsettled is the number of abandoned links at which new writes have to
	// wait for a settlement. Only the writes then in flight can add to it.
	maxUnsettled = 64
	// maxCut bounds the ids in one question.
	maxCut = 1024
	// fullTries is how often a full port is tried again. A burst of callers can fill it before any of their links
	// may be stopped, and the holder then makes room within betweenFrames and shedPause.
	fullTries = 8
)

// errUnanswered marks a failure after the holder had taken the connection.
var errUnanswered = errors.New("no answer")

// Dialer is the caller's end of all links to one holder. It is safe for
// concurrent use once its fields are set.
type Dialer struct {
	Addr     string
	Writer   transport.Writer
	Stall    time.Duration
	Security security.Config

	mu        sys.Mutex
	unsettled []uint64 // links through which a write that failed may still land
}

// Dial opens a link with a path's protocol, and returns it with its id.
func (d *Dialer) Dial(ctx context.Context, protocol socket.Protocol) (*socket.Conn, uint64, error) {
	conn, answer, err := d.exchange(ctx, protocol, Words(d.Writer.Cluster, d.Writer.Session), 1)
	if err != nil {
		return nil, 0, err
	}
	return conn, answer[0], nil
}

// Identify asks the holder who it is.
func (d *Dialer) Identify(ctx context.Context) (Identity, error) {
	holder, _, err := d.ask(ctx, nil, false)
	return holder, err
}

// List is Identify that also returns the holder's published buffers, oldest first.
func (d *Dialer) List(ctx context.Context) (Identity, []Buffer, error) { return d.ask(ctx, nil, true) }

// Unsettled reports whether a write that failed may still land.
func (d *Dialer) Unsettled() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.unsettled) > 0
}

// Abandon records that a write through a link failed without the holder's answer.
func (d *Dialer) Abandon(id uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsettled = append(d.unsettled, id)
}

// MakeRoom must succeed before each write. It keeps the record of abandoned
// links bounded, which cannot be done by forgetting one.
func (d *Dialer) MakeRoom(ctx context.Context) error {
	d.mu.Lock()
	full := len(d.unsettled) >= maxUnsettled
	d.mu.Unlock()
	if full {
		return d.Settle(ctx)
	}
	return nil
}

// Settle has the holder cut every link that was abandoned before the call. It
// makes contact even if there is none.
func (d *Dialer) Settle(ctx context.Context) error {
	d.mu.Lock()
	ids := slices.Clone(d.unsettled)
	d.mu.Unlock()
	if _, _, err := d.ask(ctx, ids, false); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsettled = slices.DeleteFunc(d.unsettled, func(id uint64) bool { return slices.Contains(ids, id) })
	return nil
}

// SettleWithin is Settle for links that can take longer than the stall timeout to cut. A holder that takes the
// connection and then does not answer is busy, not frozen, so it is asked again until limit has passed.
func (d *Dialer) SettleWithin(ctx context.Context, limit time.Duration) error {
	for waited := d.Stall; ; waited += d.Stall {
		if err := d.Settle(ctx); !errors.Is(err, errUnanswered) || !errors.Is(err, socket.ErrStalled) || waited >= limit {
			return err
		}
	}
}

func (d *Dialer) ask(ctx context.Context, cut []uint64, list bool) (Identity, []Buffer, error) {
	conn, answer, err := d.exchange(ctx, socket.ProtoPeer, append(Words(uint64(len(cut)), wire.Flag(list)), Words(cut...)...), 4)
	if err != nil {
		return Identity{}, nil, err
	}
	defer conn.Close()
	buffers, err := readBuffers(ctx, conn, answer[3])
	return Identity{Engine: answer[0], Socket: answer[1], RDMA: answer[2] == 1}, buffers, err
}

// exchange connects, sends a message, and reads an answer of n words.
func (d *Dialer) exchange(ctx context.Context, protocol socket.Protocol, message []byte, n int) (conn *socket.Conn, answer []uint64, err error) {
	connect := func(ctx context.Context) error {
		raw, err := socket.Dialer{Security: d.Security, Redial: d.Stall / 4}.Dial(ctx, d.Addr, protocol)
		if err == nil {
			conn, err = socket.Wrap(raw)
		}
		return err
	}
	err = socket.Patiently(ctx, d.Stall, connect)
	for try := 0; try < fullTries && errors.Is(err, socket.ErrFull); try++ {
		if err = sys.Sleep(ctx, shedPause); err == nil {
			err = socket.Patiently(ctx, d.Stall, connect)
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("connect: %w", err)
	}
	conn.SetStallTimeout(d.Stall)
	reply := make([]byte, 8*n)
	if err = conn.WriteAll(ctx, message); err == nil {
		err = conn.ReadFull(ctx, reply)
	}
	if err != nil {
		_ = conn.Close()
		return nil, nil, fmt.Errorf("%w: %w", errUnanswered, err)
	}
	answer, err = ReadWords(bytes.NewReader(reply), n)
	return conn, answer, err
}
