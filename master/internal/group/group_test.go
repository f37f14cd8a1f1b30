package group

import (
	"strings"
	"testing"
	"time"
)

func TestAGroupIsFoundedOnlyOnceAllPeersAnswer(t *testing.T) {
	for late := range 3 {
		simulate(t, 3, func(_ *testing.T, all masters) {
			early := all.without(all[late])
			for _, m := range early {
				m.start(all.addresses()...)
			}
			early.wantNew()
			all[late].start(all.addresses()...)
			all.wantWhole()
		})
	}
}

func TestNoGroupIsFoundedWhileThePeersDisagree(t *testing.T) {
	for name, test := range map[string]struct {
		peers int
		token string
	}{"on the peers": {peers: 4}, "on the token": {peers: 3, token: "another"}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 4, func(_ *testing.T, all masters) {
				three := all[:3]
				three[0].start(three.addresses()...)
				three[1].start(three.addresses()...)
				three[2].token = test.token
				three[2].start(all[:test.peers].addresses()...)
				three.wantNew()
				three[2].token = ""
				three[2].start(three.addresses()...)
				three.wantWhole()
			})
		})
	}
}

func TestAMasterListedTwiceIsRefused(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, all masters) {
		all[0].start(all[0].address, strings.Replace(all[0].address, ":", ":0", 1))
		all[0].wantRefused("are the same master")
	})
}

func TestAGroupRestartsWithAMajorityOfItsFolders(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, all masters) {
		all.form()
		for _, m := range all {
			m.stop()
		}
		all[1].start(all.addresses()...)
		all[2].start(all.addresses()...)
		all[1:].leader()
		all[0].start(all.addresses()...)
		all.wantWhole()
	})
}

func TestAMemberThatLostItsFolderFoundsNoSecondGroupAndIsReplaced(t *testing.T) {
	simulate(t, 3, func(t *testing.T, all masters) {
		all.form()
		founder := all[0]
		founder.Isolate()
		founder.dir = t.TempDir()
		founder.start(all.addresses()...)
		all[:1].wantNew()
		founder.Rejoin()
		all.wantWhole()
	})
}

func TestAMemberKeepsItsVoteAtANewAddress(t *testing.T) {
	simulate(t, 4, func(_ *testing.T, all masters) {
		leader, others := all[:3].form()
		others[0].stop()
		all[3].dir = others[0].dir
		moved := all.without(others[0])
		all[3].start(moved.addresses()...)
		if moved.wantWhole() != leader {
			t.Fatal("the move cost an election")
		}
	})
}

func TestALoneMasterGrowsIntoAGroup(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, all masters) {
		all[1].start()
		all[1:2].leader()
		all[0].start(all.addresses()...)
		all[2].start(all.addresses()...)
		all.wantWhole()
	})
}

func TestALoneMastersFolderServesOnlyOnceItsPeersAreKnownToBeNew(t *testing.T) {
	simulate(t, 3, func(t *testing.T, all masters) {
		all[2].start()
		all[2:].leader()
		all[2].start(all.addresses()...)
		all[0].start(all.addresses()...)
		time.Sleep(settleTime)
		if all[2].role().Serving {
			t.Fatal("it serves, though the silent peer may be another cluster")
		}
		all[1].start(all.addresses()...)
		all.wantWhole()
	})
}

func TestALoneMastersFolderIsRefusedAmongAnotherCluster(t *testing.T) {
	simulate(t, 4, func(t *testing.T, all masters) {
		all[:3].form()
		stranger := all[3]
		stranger.start()
		all[3:].leader()
		stranger.start(all.addresses()...)
		stranger.wantRefused("that of a lone master")
		if stranger.role().Serving {
			t.Fatal("the stranger serves")
		}
		all[:3].wantWhole()
	})
}

func TestAMemberOfAnotherGroupIsRefused(t *testing.T) {
	simulate(t, 5, func(_ *testing.T, all masters) {
		all[:2].form()
		all[2:].form()
		all[2].start(all[:3].addresses()...)
		all[2].wantRefused("that of another cluster")
		all[:2].wantWhole()
	})
}
