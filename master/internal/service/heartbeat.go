// This file answers heartbeats, many at a time.
//
// A heartbeat needs the state to itself, and each turn at the lock first waits for the lookups under way. If
// thousands of heartbeats each took turns of their own, a put would queue behind them all. So those that
// arrive while one waits for the lock join it, and are answered with it.

package service

import (
	"cmp"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

type beat struct {
	request *wire.HeartbeatRequest
	reply   *wire.HeartbeatReply
	err     error
}

// batch is heartbeats that are answered together, by the goroutine of the first.
type batch struct {
	beats    []*beat
	answered chan struct{}
}

// gathering has the batch that heartbeats may still join, if any.
type gathering struct {
	mu   sys.Mutex
	open *batch
}

func (g *gathering) join(b *beat) (_ *batch, first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if first = g.open == nil; first {
		g.open = &batch{answered: make(chan struct{})}
	}
	g.open.beats = append(g.open.beats, b)
	return g.open, first
}

// end makes the next heartbeat begin a new batch.
func (g *gathering) end() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open = nil
}

// hearAll tells the leader that the senders of the open batch live. Its goroutine may be slow to get the
// state's lock, and all of them would count as silent meanwhile. The caller holds that lock.
func (g *gathering) hearAll(l *state.Leader) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open != nil {
		for _, b := range g.open.beats {
			l.Attend(b.request.Session)()
		}
	}
}

func (s *Service) heartbeat(request *wire.HeartbeatRequest) (*wire.HeartbeatReply, error) {
	if err := request.Check(); err != nil {
		return nil, err
	}
	b := &beat{request: request}
	joined, first := s.gathering.join(b)
	if first {
		s.answerBatch(joined)
	}
	<-joined.answered
	s.ledger.note(&s.ledger.Ping, b.err)
	return b.reply, b.err
}

// answerBatch answers the heartbeats that have joined by the time that it gets the lock.
//
// Invariant: the batch is closed before read is called, so each of its heartbeats has arrived within the
// leader lease that read checks. See TestAHeartbeatDoesNotJoinABatchThatIsBeingAnswered.
func (s *Service) answerBatch(all *batch) {
	defer close(all.answered)
	s.mu.Lock()
	s.gathering.end()
	notes := make([]func(), len(all.beats))
	for i, b := range all.beats {
		notes[i] = s.state.Leader().Attend(b.request.Session)
	}
	s.mu.Unlock()
	defer s.endAttendance(notes...)

	masters := wire.Addresses(s.log.Members())
	err := s.read(func(l *state.Leader, now sys.Time) (bool, error) {
		for _, b := range all.beats {
			if b.reply, b.err = l.Heartbeat(b.request, now); b.err == nil {
				b.reply.Masters = masters
			}
		}
		return true, nil
	})
	for _, b := range all.beats {
		b.err = cmp.Or(err, b.err)
	}
}

// attend keeps a client from counting as silent while its call waits for the log. It is for
// the calls that a holder makes as it joins, before its first heartbeat.
func (s *Service) attend(ref *wire.Session) (answered func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	note := s.state.Leader().Attend(ref)
	return func() { s.endAttendance(note) }
}

func (s *Service) endAttendance(notes ...func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, note := range notes {
		note()
	}
}
