package masterlink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/door"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/internal/sock"
)

// lane carries one call at a time, on the caller's own thread. Its number and
// sequence name a change, and outlive its connections.
type lane struct {
	number   uint32
	sequence uint64

	conn   *sock.Conn // nil until needed
	framer *pb.Framer
	reign  context.Context // of the leader that conn goes to
	keep   func() bool     // stops the end of the reign from closing conn
}

// Lookup asks where keys are.
func (l *Link) Lookup(ctx context.Context, session *pb.Session, lookup *pb.Lookup) (*pb.Found, error) {
	reply, err := l.ask(ctx, &pb.Request{Session: session, Lookup: lookup})
	return reply.GetFound(), err
}

// List does one step of listing keys.
func (l *Link) List(ctx context.Context, session *pb.Session, list *pb.List) (*pb.Listing, error) {
	reply, err := l.ask(ctx, &pb.Request{Session: session, List: list})
	return reply.GetListing(), err
}

// PollDisk asks what a holder's disk should do.
func (l *Link) PollDisk(ctx context.Context, session *pb.Session, poll *pb.DiskPoll) (*pb.DiskWork, error) {
	reply, err := l.ask(ctx, &pb.Request{Session: session, DiskPoll: poll})
	return reply.GetDiskWork(), err
}

func (l *Link) ask(ctx context.Context, request *pb.Request) (reply *pb.Reply, err error) {
	ln, err := l.takeLane(ctx)
	if err != nil {
		return nil, err
	}
	defer l.returnLane(ln)
	err = l.do(ctx, func(ld *leader) (err error) {
		reply, err = ln.call(ctx, ld, request)
		return err
	})
	return reply, err
}

// Change makes a change, which takes effect at most once however often it is sent.
func (l *Link) Change(ctx context.Context, session *pb.Session, change *pb.Change) (*pb.Outcome, error) {
	ln, err := l.takeLane(ctx)
	if err != nil {
		return nil, err
	}
	ln.sequence++
	outcome, inDoubt, err := l.change(ctx, ln, session, change)
	if inDoubt {
		go l.abandon(ln, session)
	} else {
		l.returnLane(ln)
	}
	return outcome, err
}

// change sends change under the lane's present sequence number. It reports a
// failure as in doubt if the change may have taken effect, or may yet.
func (l *Link) change(ctx context.Context, ln *lane, session *pb.Session, change *pb.Change) (
	outcome *pb.Outcome, inDoubt bool, err error,
) {
	change.Lane, change.Sequence = ln.number, ln.sequence
	attempts := 0
	err = l.do(ctx, func(ld *leader) error {
		attempts++
		reply, err := ln.call(ctx, ld, &pb.Request{Session: session, Change: change})
		outcome = reply.GetOutcome()
		return err
	})
	switch {
	case errors.Is(err, ErrNoSession) && attempts > 1 && (change.Commit != nil || change.Remove != nil):
		// Doing it again in a new session could bring back a value that has since been removed.
		return nil, false, fmt.Errorf("%w for so long that the session ended, and with it the record of whether the "+
			"call took effect; make it again if that is harmless", ErrUnavailable)
	case err == nil || errors.Is(err, ErrNoSession) || errors.Is(err, ErrInvalid):
		return outcome, false, err
	}
	return nil, attempts > 0, err
}

// abandon settles a change that its caller gave up on. An empty change with the
// same sequence number either gets the first one's outcome, and then releases
// what it was granted, or takes its place, so that it can never take effect.
func (l *Link) abandon(ln *lane, session *pb.Session) {
	defer l.returnLane(ln)
	insist := func(change *pb.Change) *pb.Outcome {
		for {
			if outcome, _, err := l.change(l.life, ln, session, change); !errors.Is(err, ErrUnavailable) {
				return outcome
			}
		}
	}
	var release []uint64
	var decoder object.Decoder
	for r := codec.NewReader(insist(&pb.Change{}).GetGrants()); r.More(); {
		for _, replica := range decoder.Replicas(&r) {
			release = append(release, replica.ID)
		}
	}
	if len(release) > 0 {
		ln.sequence++
		insist(&pb.Change{Release: release})
	}
}

func (l *Link) takeLane(ctx context.Context) (*lane, error) {
	select {
	case l.places <- struct{}{}:
	default:
		if err := l.awaitPlace(ctx); err != nil {
			return nil, err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	ln := l.idle[len(l.idle)-1]
	l.idle = l.idle[:len(l.idle)-1]
	return ln, nil
}

// awaitPlace waits for a lane as long as there is a leader to free one.
func (l *Link) awaitPlace(ctx context.Context) error {
	for {
		if _, err := l.awaitLeader(ctx); err != nil {
			return err
		}
		select {
		case l.places <- struct{}{}:
			return nil
		case <-ctx.Done():
		case <-time.After(heartbeatTimeout):
		}
	}
}

func (l *Link) returnLane(ln *lane) {
	l.mu.Lock()
	l.idle = append(l.idle, ln)
	l.mu.Unlock()
	<-l.places
}

func (ln *lane) call(ctx context.Context, ld *leader, request *pb.Request) (*pb.Reply, error) {
	if ln.conn == nil || ln.reign != ld.reign {
		if err := ln.connect(ctx, ld); err != nil {
			return nil, err
		}
	}
	if conn := ln.conn; ctx.Done() != nil {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		defer func() {
			if !stop() {
				ln.disconnect()
			}
		}()
	}
	reply, err := exchange(ln.framer, request)
	if err != nil {
		ln.disconnect()
		return nil, err
	}
	return reply, refused(reply.Refusal.Code(), reply.Reason)
}

func (ln *lane) connect(ctx context.Context, ld *leader) error {
	ln.disconnect()
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	defer context.AfterFunc(ld.reign, cancel)()
	dialled, err := door.Dial(ctx, ld.address, door.Lane, ld.security)
	if err != nil {
		return err
	}
	conn, err := sock.Wrap(dialled)
	if err != nil {
		return err
	}
	conn.SetStallTimeout(attemptTimeout)
	ln.conn, ln.framer, ln.reign = conn, pb.NewFramer(conn), ld.reign
	ln.keep = context.AfterFunc(ld.reign, func() { _ = conn.Close() })
	return nil
}

func (ln *lane) disconnect() {
	if ln.conn != nil {
		ln.keep()
		_ = ln.conn.Close()
		ln.conn = nil
	}
}

func exchange(framer *pb.Framer, request *pb.Request) (*pb.Reply, error) {
	if err := framer.Send(request); err != nil {
		return nil, err
	}
	reply := &pb.Reply{}
	return reply, framer.Receive(reply)
}
