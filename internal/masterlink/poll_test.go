package masterlink

import (
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
)

func TestAWaitingClientDialsEachMasterLessThanFiveTimesASecond(t *testing.T) {
	for name, trouble := range map[string]func(*cluster){
		"no leader": func(c *cluster) { c.elect(nil) },
		"connections are refused": func(c *cluster) {
			for _, m := range c.masters {
				m.stop()
			}
		},
		"the followers' leader is out of reach": func(c *cluster) {
			c.elect(&master{cluster: c})
			c.locked(func() { c.relaysFail = true })
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachRelease(t, func(t *testing.T, c *cluster) {
				trouble(c)
				caller := c.caller("", c.masters[:]...)
				background(func() error { return c.lookUp(caller) })
				for range 4 {
					time.Sleep(fastPeriod)
					c.locked(func() {
						for address, dials := range c.dials {
							if float64(dials) >= 5*fastPeriod.Seconds() {
								t.Fatalf("it dialled %s %d times in %v", address, dials, fastPeriod)
							}
						}
						clear(c.dials)
					})
				}
			})
		})
	}
}

// hangUp makes m close each connection before its greeting is answered, until it is stopped.
func (m *master) hangUp() {
	m.stop()
	listener, err := m.Listen("tcp", m.address)
	must(m.cluster.t, err)
	m.stop = func() { _ = listener.Close() }
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			time.AfterFunc(time.Millisecond, func() { _ = conn.Close() })
		}
	}()
}

func (c *cluster) wantDials(m *master, within time.Duration, least, most int) {
	c.t.Helper()
	c.locked(func() { clear(c.dials) })
	time.Sleep(within)
	c.locked(func() {
		if dials := c.dials[m.address]; dials < least || dials > most {
			c.t.Fatalf("it dialled %d times in %v", dials, within)
		}
	})
}

func TestAClientBacksOffFromAMasterThatHangsUpOnIt(t *testing.T) {
	for name, pause := range map[string]time.Duration{"newcomer": crowdedPoll, "member": 2 * interval} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				m := c.masters[0]
				caller := c.caller("", m)
				if name == "member" {
					must(t, c.beat(caller))
				}
				m.hangUp()
				expect(t, ErrUnavailable, timeout, timeout, func() error { return c.lookUp(caller) })
				c.wantDials(m, 10*pause, 8, 12)

				// A port that refuses has no crowd, and its master's return must be noticed soon.
				m.stop()
				time.Sleep(2 * pause)
				c.wantDials(m, 10*slowPoll, 8, 12)
			})
		})
	}
}

func TestAnAnswerEndsTheBackOff(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m := c.masters[0]
		c.elect(nil)
		c.locked(func() { c.holds = true })
		m.hangUp()
		caller := c.caller("", m)
		expect(t, ErrUnavailable, timeout, timeout, func() error { return c.lookUp(caller) })
		for m.restart(""); ; time.Sleep(time.Millisecond) {
			var asked int
			if c.locked(func() { asked = len(c.asked) }); asked > 0 {
				break
			}
		}
		time.Sleep(slowPoll * 3 / 2) // The second question is now being held.
		m.hangUp()
		c.wantDials(m, 3*slowPoll, 1, 3)
	})
}

func TestAHeldQuestionTellsOfTheLeaderAtOnce(t *testing.T) {
	const election = 2100 * time.Millisecond
	simulate(t, func(t *testing.T, c *cluster) {
		c.locked(func() { c.holds = true })
		c.elect(nil)
		time.AfterFunc(election, func() { c.elect(c.masters[2]) })
		expect(t, nil, election, election, func() error { return c.lookUp(c.caller("", c.masters[0])) })
		c.locked(func() {
			if most := len(c.masters) * int(election/wire.RoleHold+2); len(c.asked) > most {
				t.Fatalf("it asked %d times; want at most %d", len(c.asked), most)
			}
		})
	})
}
