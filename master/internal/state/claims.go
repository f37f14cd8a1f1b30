package state

import (
	"time"

	"github.com/mooncake/mooncake/internal/sys"
)

// claimTTL is how long an upload keeps other uploads away from its key.
const claimTTL = 30 * time.Second

// claims holds the keys that uploads are writing. A claim only makes a lookup say "not ready" instead of "not
// found", and spares a second upload its work: the first commit wins with or without it. So claims are not
// replicated, and a new leader starts with none.
type claims struct {
	byKey         map[string]claim // by scoped key
	byReservation map[uint64]string
}

type claim struct {
	session     *session
	reservation uint64
	since       sys.Time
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

func (l *Leader) claimed(key []byte, now sys.Time) bool {
	c, found := l.claims.byKey[string(key)]
	return found && c.session.EndedIn() == 0 && !l.silent(c.session) && now.Sub(c.since) < claimTTL
}
