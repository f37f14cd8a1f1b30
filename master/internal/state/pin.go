package state

import (
	"fmt"
	"time"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

func (p *Plan) checkPinTerm(term time.Duration) error {
	if term < 0 || term > p.config.MaxSoftPinTTL {
		return fmt.Errorf("%w: a soft pin of %v is outside 0 to %v; ask for less, or raise the master's "+
			"--max_kv_soft_pin_ttl", ErrInvalid, term, p.config.MaxSoftPinTTL)
	}
	return nil
}

// Pin plans pins for the HTTP routes, which have no session.
func (p *Plan) Pin(tenant string, request *wire.Pin) (statuses []byte, err error) {
	if err = p.join(); err == nil {
		err = p.checkPinTerm(time.Duration(request.TermNs))
	}
	if err != nil {
		return nil, err
	}
	return p.pin(tenant, request), nil
}

// pin sets when the values' soft pins end. The ranking needs no word of it: a value that changes
// returns to the policy's queue, and its pin is looked at when its turn comes.
func (p *Plan) pin(tenant string, request *wire.Pin) []byte {
	var end uint64
	if request.TermNs > 0 {
		end = p.now.UnixMilli + uint64(time.Duration(request.TermNs).Milliseconds())
	}
	statuses, keys := make([]byte, request.Keys.Len()), p.findEach(tenant, request.Keys)
	pinned := map[index.ID]bool{} // A key that is named many times would otherwise need an entry for each.
	for i := range statuses {
		id, key, _ := keys.next()
		switch o, present := p.standing(id); {
		case pinned[id]:
		case !present && (end > 0 || !p.mayReturn(id, &o)):
			statuses[i] = byte(p.orClaimed(wire.Status_STATUS_NOT_FOUND, key, p.now.Time))
		case p.objects.Extra(id).Changing:
			statuses[i] = byte(wire.Status_STATUS_AGAIN)
		default:
			if len(o.Replicas) == 0 && end > 0 {
				p.promote(id, &o) // A pin keeps a value in memory, so one on disk comes back.
			}
			o = p.recoverable(id)
			o.SoftPinEnd, pinned[id] = end, true
			p.rewrite(id, &o)
		}
	}
	return statuses
}
