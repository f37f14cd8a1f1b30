// This file has the members of a crowd, which make a real client's calls to the master and no others.

package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

const ranksPerHost = 8

var errLeft = errors.New("the crowd has left")

// crowd ends as soon as a member's heartbeat fails, as it does if the master has expired that member.
type crowd struct {
	masters []string
	life    context.Context
	end     context.CancelCauseFunc
	beating sync.WaitGroup
	heard   atomic.Int64 // the bytes of the answers to heartbeats
}

// extra is a member of a crowd.
type extra struct {
	*masterlink.Caller
	crowd   *crowd
	name    string
	size    uint64
	life    context.Context
	kill    context.CancelFunc
	session *wire.Session
	keys    keyBuffer
	puts    uint64
}

func newCrowd(ctx context.Context, masters ...string) *crowd {
	c := &crowd{masters: masters}
	c.life, c.end = context.WithCancelCause(ctx)
	return c
}

// leave returns the failure that ended the crowd early, if any.
func (c *crowd) leave() error {
	failure := context.Cause(c.life)
	c.end(errLeft)
	c.beating.Wait()
	return failure
}

// joinAtOnce returns the holders, which have segments of that size, and then the clients.
func (c *crowd) joinAtOnce(holders, clients int, size uint64) ([]*extra, error) {
	members := make([]*extra, holders+clients)
	var joining errgroup.Group
	for i := range members {
		joining.Go(func() (err error) {
			members[i], err = c.join(fmt.Sprintf("host-%d:%d", i/ranksPerHost, i), size*wire.Flag(i < holders))
			return err
		})
	}
	return members, joining.Wait()
}

// join opens the connections that a real client keeps once it has made a call.
func (c *crowd) join(name string, size uint64) (*extra, error) {
	link, err := newLink(c.masters...)
	if err != nil {
		return nil, err
	}
	m := &extra{Caller: link, crowd: c, name: name, size: size}
	m.life, m.kill = context.WithCancel(c.life)
	context.AfterFunc(m.life, m.Close)
	open := &wire.OpenSessionRequest{Nonce: rand.Uint64(), Name: name, Displace: size > 0}
	err = m.Control(m.life, func(ctx context.Context, master wire.ControlClient) (err error) {
		if m.session, err = master.OpenSession(ctx, open); err == nil && size > 0 {
			_, err = master.Mount(ctx, &wire.MountRequest{Session: m.session,
				Segment: &wire.Segment{Region: m.session.Id, Size: size, Address: name, Host: name}})
		}
		return err
	})
	request := &wire.HeartbeatRequest{Session: m.session, TakesNews: true}
	var interval time.Duration
	if err == nil {
		interval, err = m.beat(request)
	}
	if err == nil {
		c.beating.Go(func() { m.keepBeating(request, interval) })
		_, err = m.Lookup(m.life, m.session, &wire.Lookup{})
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return m, nil
}

// beat takes the versions from the news, and does not decode the rest.
func (m *extra) beat(request *wire.HeartbeatRequest) (interval time.Duration, err error) {
	reply, err := m.Heartbeat(m.life, request)
	m.crowd.heard.Add(int64(proto.Size(reply)))
	request.Topology = cmp.Or(reply.GetTopologyNews().GetVersion(), request.Topology)
	request.Roster = cmp.Or(reply.GetRosterNews().GetVersion(), request.Roster)
	return time.Duration(reply.GetIntervalNs()), err
}

func (m *extra) keepBeating(request *wire.HeartbeatRequest, interval time.Duration) {
	for err := error(nil); ; interval, err = m.beat(request) {
		if err != nil && m.life.Err() == nil {
			m.crowd.end(fmt.Errorf("%s: %w", m.name, err))
		}
		if sys.Sleep(m.life, interval) != nil {
			return
		}
	}
}

// restart kills a holder in mid-put, so that all others must hear of it, and has a successor join at its address.
func (m *extra) restart() error {
	reserve := &wire.Reserve{Keys: wire.NewKeys(1, func(int) string { return m.name }), Sizes: []uint64{crowdValue}}
	_, err := m.Change(m.life, m.session, &wire.Change{Reserve: reserve})
	if m.kill(); err == nil {
		_, err = m.crowd.join(m.name, m.size)
	}
	return err
}

// put reserves and commits n new keys.
func (m *extra) put(n int) error {
	if m.keys == nil {
		m.keys = newKeyBuffer(crowdBatch)
	}
	commit := &wire.Commit{Keys: wire.NewKeys(n, func(i int) string { return m.keys.spell(i, m.puts+uint64(i)) })}
	reserve := &wire.Reserve{Keys: commit.Keys}
	for range n {
		reserve.Sizes, commit.Counts, m.puts = append(reserve.Sizes, crowdValue), append(commit.Counts, 1), m.puts+1
	}
	outcome, err := m.Change(m.life, m.session, &wire.Change{Reserve: reserve})
	if err != nil {
		return err
	}
	var decoder wire.ObjectDecoder
	for r := wire.NewReader(outcome.Grants); r.More(); {
		for _, replica := range decoder.Replicas(&r) {
			commit.Reservations = append(commit.Reservations, replica.ID)
		}
	}
	_, err = m.Change(m.life, m.session, &wire.Change{Commit: commit}) // The master refuses it if a key got no space.
	return err
}
