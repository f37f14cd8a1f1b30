package masterlink

import (
	"io"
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

func TestAClientBacksOffFromAMasterThatHangsUpOnIt(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		const crowded = 10 * crowdedPoll
		m := c.masters[0]
		m.stop()
		listener, err := m.Listen("tcp", m.address)
		must(t, err)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				time.AfterFunc(time.Millisecond, func() { _ = conn.Close() })
			}
		}()
		caller := c.caller("", m)
		expect(t, io.EOF, timeout, timeout, func() error { return c.lookUp(caller) })
		c.locked(func() { clear(c.dials) })
		time.Sleep(crowded)
		c.locked(func() {
			if dials := c.dials[m.address]; dials < 8 || dials > 12 {
				t.Fatalf("it dialled %d times in %v", dials, crowded)
			}
		})

		// A port that refuses has no crowd, and its master's return must be noticed soon.
		must(t, listener.Close())
		time.Sleep(2 * crowdedPoll)
		m.start("")
		time.Sleep(2 * slowPoll)
		expect(t, nil, 0, 0, func() error { return c.lookUp(caller) })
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
