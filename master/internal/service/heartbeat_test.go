package service

import (
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

// gather starts a heartbeat, and returns once that has joined a batch. It must be unable to get the state's lock.
func (m *member) gather(session *wire.Session) <-chan *wire.Reply {
	request, reply := &wire.HeartbeatRequest{Session: session}, make(chan *wire.Reply, 1)
	go func() { reply <- m.answerHeartbeat(request) }()
	joined := func() bool {
		m.gathering.mu.Lock()
		defer m.gathering.mu.Unlock()
		open := m.gathering.open
		return open != nil && slices.ContainsFunc(open.beats, func(b *beat) bool { return b.request == request })
	}
	for !joined() {
		m.cluster.want(len(reply), 0)
		runtime.Gosched() // Virtual time stands still while a goroutine waits for a mutex.
	}
	return reply
}

// wrapClock passes each reading of m's clock through wrap. It picks a moment within the leader lease, at which no
// work of the leader's own is due.
func (m *member) wrapClock(wrap func(sys.Time) sys.Time) {
	time.Sleep(time.Millisecond)
	m.cluster.must(m.propose(nothing))
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	clock := m.config.Now
	m.config.Now = func() sys.Time { return wrap(clock()) }
}

func TestHeartbeatsThatWaitForALookupAreAnsweredTogether(t *testing.T) {
	inVirtualTime(t, []uint64{1}, func(c *cluster) {
		m, cl := c.members[0], c.join()
		var turns atomic.Int64 // Each question reads the clock once.
		m.wrapClock(func(now sys.Time) sys.Time {
			turns.Add(1)
			return now
		})
		m.mu.RLock()
		stranger, replies := m.gather(&wire.Session{}), make([]<-chan *wire.Reply, 100)
		for i := range replies {
			replies[i] = m.gather(cl.Session)
		}
		m.mu.RUnlock()
		c.want((<-stranger).Refusal, wire.Refusal_REFUSAL_NO_SESSION)
		for _, reply := range replies {
			c.want(len((<-reply).GetHeartbeat().GetTopology().GetSegments()), 1)
		}
		c.want(turns.Load(), int64(1))
	})
}

// The first heartbeat is stopped just after it has read a time within the lease. The second arrives once the lease is over.
func TestAHeartbeatDoesNotJoinABatchThatIsBeingAnswered(t *testing.T) {
	inVirtualTime(t, two, func(c *cluster) {
		m, cl := c.members[0], c.join()
		var late atomic.Bool
		stopped, resume := make(chan struct{}), make(chan struct{})
		m.wrapClock(func(now sys.Time) sys.Time {
			if late.Swap(true) {
				return now.Add(takeoverWait)
			}
			close(stopped)
			<-resume
			return now
		})
		first := make(chan *wire.Reply, 1)
		go func() { first <- m.answerHeartbeat(&wire.HeartbeatRequest{Session: cl.Session}) }()
		<-stopped
		c.elect(c.members[1])
		second := m.gather(cl.Session)
		close(resume)
		c.want([2]any{(<-first).Refusal, (<-second).Refusal}, [2]any{wire.Refusal_REFUSAL_NONE, wire.Refusal_REFUSAL_NOT_LEADER})
	})
}

func TestAClientIsNotSilentWhileItsHeartbeatWaits(t *testing.T) {
	const entry = 1900 * time.Millisecond // Just short of stuck.
	for name, hold := range map[string]func(*cluster, *member, *batch){
		"for the first of its batch": func(*cluster, *member, *batch) {},
		"for the log": func(c *cluster, m *member, all *batch) {
			c.setInFlight(func() bool { time.Sleep(entry); return true })
			go func() { _ = m.propose(nothing) }()
			synctest.Wait()
			go m.answerBatch(all)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, two, func(c *cluster) {
				m, cl := c.members[0], c.join()
				time.Sleep(2 * leaderLease)
				m.gathering.join(&beat{request: &wire.HeartbeatRequest{}})
				all, _ := m.gathering.join(&beat{request: &wire.HeartbeatRequest{Session: cl.Session}})
				hold(c, m, all)
				time.Sleep(entry * 3 / 2)
				c.setInFlight(nil)
				c.want(m.Stats().Segments[0].Silent, false)
			})
		})
	}
}
