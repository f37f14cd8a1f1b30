package state

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/offheap"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// Change plans one client's change, whose request has passed Check. A repeat of its lane's last change gets
// the same outcome again. After an error the entry is as it was.
//
// If it is a removal by pattern, matches has those of the step's Candidates that match. A plan never
// runs a pattern itself, since one key can take longer than others may be kept waiting.
func (p *Plan) Change(ref *wire.Session, change *wire.Change, matches *wire.Listing) (*wire.Outcome, error) {
	c, err := p.joinFor(ref)
	if err != nil {
		return nil, err
	}
	if err := p.take(subject{laneOfSession, change.Lane, c.ID()}); err != nil {
		return nil, err
	}
	outcome := &wire.Outcome{}
	lastSequence, lastOutcome := c.LastChange(change.Lane)
	if change.Sequence == lastSequence {
		return outcome, proto.Unmarshal(lastOutcome, outcome)
	}
	if change.Sequence < lastSequence {
		return nil, fmt.Errorf("%w: its sender has since made a later one", ErrInvalid)
	}
	if err := cmp.Or(p.checkPinTerm(time.Duration(change.Pin.GetTermNs())), p.checkCommit(c, change)); err != nil {
		return nil, err
	}

	var revoked uint64
	for _, id := range change.Release {
		if res := c.Reservation(id); res != nil && res.UsedIn != p {
			revoked += wire.Flag(!res.Stash())
			p.release(c, res)
		}
	}
	p.counts.noteRevoked(revoked)
	if change.Commit != nil {
		outcome.Committed = p.commit(c, change.Commit)
	}
	if change.Reserve != nil {
		outcome.Reserved, outcome.Grants = p.reserve(c, change.Reserve)
	}
	if change.Remove != nil {
		outcome.Removed = p.remove(c, change.Remove)
	}
	if change.Purge.GetPattern() != "" {
		outcome.Purged, outcome.Cursor = p.purgeMatches(c, change.Purge, matches)
	} else if change.Purge != nil {
		outcome.Purged, outcome.Cursor = p.purge(c.Identity().Tenant, change.Purge)
	}
	if change.Discard != nil {
		p.discard(c, change.Discard)
	}
	for _, copied := range change.Copied {
		p.adopt(c, copied)
	}
	if change.Spilled != nil {
		outcome.Recorded = p.record(c, change.Spilled)
	}
	if change.Unspilled != nil {
		outcome.Recorded = p.unrecord(c, change.Unspilled)
	}
	if change.Fetch {
		outcome.Orders, outcome.Grants = p.fetch(c)
	}
	if change.Pin != nil {
		outcome.Pinned = p.pin(c.Identity().Tenant, change.Pin)
	}
	if !change.KnowsQuotas && p.Enforcing() {
		forOldClients(outcome.Reserved, wire.Status_STATUS_NO_SPACE)
		forOldClients(outcome.Committed, wire.Status_STATUS_TOO_MANY_KEYS)
	}

	// Only strings can fail to marshal, and an outcome has none.
	p.encoded, _ = proto.MarshalOptions{}.MarshalAppend(p.encoded[:0], outcome)
	p.entry.Answer(c, change.Lane, change.Sequence, p.encoded)
	return outcome, nil
}

// checkCommit refuses a commit that would make an entry which cannot apply.
// It leaves the commit's reservations in p.named.
func (p *Plan) checkCommit(c *session, change *wire.Change) error {
	commit := change.Commit
	if commit == nil {
		return nil
	}
	if err := p.checkPinTerm(time.Duration(commit.SoftPinNs)); err != nil {
		return err
	}
	ids := slices.Concat(commit.Reservations, change.Release)
	slices.Sort(ids)
	if len(slices.Compact(ids)) != len(ids) {
		return fmt.Errorf("%w: it names a reservation twice", ErrInvalid)
	}
	ids, p.named = commit.Reservations, p.named[:0]
	for _, n := range commit.Counts {
		for i, id := range ids[:n] {
			res := c.Reservation(id)
			if res == nil || res.UsedIn == p || i > 0 && res.Size() != p.named[len(p.named)-1].Size() {
				return fmt.Errorf("%w: reservation %d is not the session's, or differs in size from its twin", ErrInvalid, id)
			}
			p.named = append(p.named, res)
		}
		ids = ids[n:]
	}
	return nil
}

func (p *Plan) commit(c *session, commit *wire.Commit) []byte {
	o := wire.Object{Wanted: max(1, commit.WantedReplicas), HardPin: commit.HardPin, Writer: c.ID(),
		HasChecksum: len(commit.Checksums) > 0}
	if commit.SoftPin {
		ttl := cmp.Or(time.Duration(commit.SoftPinNs), p.config.SoftPinTTL)
		o.SoftPinEnd = p.now.UnixMilli + uint64(ttl.Milliseconds())
	}
	p.newKeys.expect(commit.Keys.Len())
	statuses, named, groups := make([]byte, commit.Keys.Len()), p.named, commit.Groups.GetData()
	keys := p.findEach(c.Identity().Tenant, commit.Keys)
	p.noteCommit(c, keys)
	for i := range statuses {
		if o.HasChecksum {
			o.Checksum = commit.Checksums[i]
		}
		if commit.Groups.Len() > 0 {
			o.Group, groups = groups[:commit.Groups.Lengths[i]], groups[commit.Groups.Lengths[i]:]
		}
		statuses[i] = byte(p.commitOne(c, keys, named[:commit.Counts[i]], commit, &o))
		named = named[commit.Counts[i]:]
	}
	if first := slices.Index(statuses, byte(wire.Status_STATUS_OK)); first >= 0 && commit.Conversation != 0 {
		p.ranking.conversations[keys.hashes[first]] = commit.Conversation
	}
	return statuses
}

// commitOne stores o under the next key, with the given reservations as its replicas. If the key has a value
// already, that value stays unless the commit asks to replace it: the first commit wins.
//
// Invariant: the commit succeeds only if a lookup by its sender would now find the key. So an earlier value
// that the sender cannot reach is replaced, and a new replica that it cannot reach is released. See
// testdata/put_over_unreachable.txt.
func (p *Plan) commitOne(c *session, keys *finder, reservations []*replicated.Reservation, commit *wire.Commit, o *wire.Object) wire.Status {
	id, key, hash := keys.next()
	if p.newKeys.has(hash) || id != index.None && p.objects.Extra(id).Changing {
		return wire.Status_STATUS_AGAIN
	}
	old, exists := p.standing(id)
	refusal := wire.Status_STATUS_OK
	switch {
	case id == index.None && p.outOfKeys():
		refusal = wire.Status_STATUS_TOO_MANY_KEYS
	case !exists:
	case !p.keepReachable(&old, commit.Avoid):
		o = inherit(*o, &old, commit)
	case !commit.Replace:
		refusal = wire.Status_STATUS_EXISTS
	case p.tasks.busy[old.Version] > 0:
		refusal = wire.Status_STATUS_BUSY
	default:
		o = inherit(*o, &old, commit)
	}
	if refusal == wire.Status_STATUS_OK && p.config.Quotas.On() {
		pinned := wire.Flag(o.HardPin) * uint64(len(reservations)) * reservations[0].Size()
		refusal = p.admitCommit(c.Tenant(), pinned-min(pinned, wire.Flag(old.HardPin)*uint64(len(old.Replicas))*old.Size()))
	}
	o.Replicas = o.Replicas[:0]
	for _, res := range reservations {
		if refusal != wire.Status_STATUS_OK || !p.allOpen(res.Extents, commit.Avoid) {
			p.release(c, res)
		} else {
			p.useUp(res)
			o.Replicas = append(o.Replicas, res.Replica)
		}
	}
	switch {
	case refusal != wire.Status_STATUS_OK:
		return refusal
	case len(o.Replicas) == 0:
		return wire.Status_STATUS_LOST
	case id != index.None:
		p.mark(id)
	}
	p.newKeys.add(hash)
	o.Version = o.Replicas[0].ID
	p.needsRepair = p.needsRepair || len(o.Replicas) < min(int(o.Wanted), len(p.Segments()))
	p.counts.noteStored(o.Size())
	p.store(c.ID(), key, o)
	return wire.Status_STATUS_OK
}

// inherit gives a value the pins and the value group of the one that it replaces.
func inherit(o wire.Object, old *wire.Object, commit *wire.Commit) *wire.Object {
	o.HardPin = o.HardPin || old.HardPin
	if !commit.SoftPin && !commit.EndSoftPin {
		o.SoftPinEnd = old.SoftPinEnd
	}
	if len(o.Group) == 0 {
		o.Group = old.Group
	}
	return &o
}

// hashSet is a set of keys that keeps only their hashes. The low half of each is the table's hash, and the
// high half, made odd so that it is never 0, is the table's id.
type hashSet struct {
	halves *offheap.Table
	count  int
}

// expect makes the table, with room for n keys, unless it exists. It must be called before add and has.
func (s *hashSet) expect(n int) {
	if s.halves == nil {
		s.halves = offheap.NewTable(n)
	}
}

func (s *hashSet) add(hash uint64) {
	s.halves.Add(uint32(hash), uint32(hash>>32)|1)
	s.count++
}

func (s *hashSet) has(hash uint64) bool {
	for search := s.halves.Search(uint32(hash)); ; {
		if high := search.Next(); high == 0 || high == uint32(hash>>32)|1 {
			return high != 0
		}
	}
}
