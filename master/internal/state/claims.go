package state

import (
	"time"

	"github.com/mooncake/mooncake/internal/clock"
)

// claimTerm is how long an upload keeps other uploads away from its key.
const claimTerm = 30 * time.Second

// claims holds the keys that uploads are writing. They only choose between
// error codes and spare a second upload its work: the first commit wins with or
// without them. So they are soft state, and a new leader starts with none.
type claims struct {
	byKey         map[string]claim // by scoped key
	byReservation map[uint64]string
}

type claim struct {
	session     *session
	reservation uint64
	since       clock.Time
}

func (cs *claims) add(key []byte, c claim) {
	if cs.byKey == nil {
		cs.byKey, cs.byReservation = map[string]claim{}, map[uint64]string{}
	}
	cs.drop(cs.byKey[string(key)].reservation)
	name := string(key)
	cs.byKey[name], cs.byReservation[c.reservation] = c, name
}

func (cs *claims) drop(reservation uint64) {
	if key, claimed := cs.byReservation[reservation]; claimed {
		delete(cs.byReservation, reservation)
		delete(cs.byKey, key)
	}
}

func (cs *claims) holds(key []byte, now clock.Time) bool {
	c, claimed := cs.byKey[string(key)]
	return claimed && c.session.endedIn == 0 && now.Sub(c.since) < claimTerm
}
