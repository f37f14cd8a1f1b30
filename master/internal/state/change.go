package state

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/mooncake/mooncake/internal/codec"
	"github.com/mooncake/mooncake/internal/object"
	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// Change plans a change whose request has passed Check. After an error the plan
// is as it was.
func (p *Plan) Change(ref *pb.Session, change *pb.Change) (*pb.Outcome, error) {
	if err := p.join(); err != nil {
		return nil, err
	}
	c, err := p.liveSession(ref)
	if err != nil {
		return nil, err
	}
	outcome, last := &pb.Outcome{}, &c.lanes[change.Lane]
	if _, busy := p.busyLanes[last]; busy {
		return nil, ErrNextPlan
	}
	if change.Sequence == last.sequence {
		return outcome, proto.Unmarshal(last.outcome, outcome)
	}
	if change.Sequence < last.sequence {
		return nil, fmt.Errorf("%w: its sender has since made a later one", ErrInvalid)
	}
	if err := p.checkCommit(c, change); err != nil {
		return nil, err
	}
	if p.busyLanes == nil {
		p.busyLanes = map[*lane]struct{}{}
	}
	p.busyLanes[last] = struct{}{}

	for _, id := range change.Release {
		if res := c.reservations.find(id); res != nil && res.usedIn != p {
			p.release(c, res)
		}
	}
	if change.Commit != nil {
		outcome.Committed = p.commit(c, change.Commit)
	}
	if change.Reserve != nil {
		outcome.Reserved, outcome.Grants = p.reserve(c, change.Reserve)
	}
	if change.Remove != nil {
		outcome.Removed = p.remove(c, change.Remove)
	}
	if change.Purge != nil {
		outcome.Purged, outcome.Cursor = p.purge(c.tenant, change.Purge)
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

	// Only strings can fail to marshal, and an outcome has none.
	p.value, _ = proto.MarshalOptions{}.MarshalAppend(p.value[:0], outcome)
	p.log(opAnswer, c.id, uint64(change.Lane), change.Sequence)
	p.entry = codec.AppendBytes(p.entry, p.value)
	return outcome, nil
}

// checkCommit refuses a commit that would make an entry which cannot apply.
// It leaves the commit's reservations in p.named.
func (p *Plan) checkCommit(c *session, change *pb.Change) error {
	commit := change.Commit
	if commit == nil {
		return nil
	}
	if ttl := time.Duration(commit.SoftPinNs); ttl < 0 || ttl > p.config.MaxSoftPinTTL {
		return fmt.Errorf("%w: a soft pin of %v is outside 0 to %v; ask for less, or raise the master's "+
			"--max_kv_soft_pin_ttl", ErrInvalid, ttl, p.config.MaxSoftPinTTL)
	}
	ids := slices.Concat(commit.Reservations, change.Release)
	slices.Sort(ids)
	if len(slices.Compact(ids)) != len(ids) {
		return fmt.Errorf("%w: it names a reservation twice", ErrInvalid)
	}
	ids, p.named = commit.Reservations, p.named[:0]
	for _, n := range commit.Counts {
		for i, id := range ids[:n] {
			res := c.reservations.find(id)
			if res == nil || res.usedIn == p || i > 0 && res.Size() != p.named[len(p.named)-1].Size() {
				return fmt.Errorf("%w: reservation %d is not the session's, or differs in size from its twin", ErrInvalid, id)
			}
			p.named = append(p.named, res)
		}
		ids = ids[n:]
	}
	return nil
}

func (p *Plan) commit(c *session, commit *pb.Commit) []byte {
	o := object.Object{Wanted: max(1, commit.WantedReplicas), HardPin: commit.HardPin, Writer: c.id,
		HasChecksum: len(commit.Checksums) > 0}
	if commit.SoftPin {
		ttl := cmp.Or(time.Duration(commit.SoftPinNs), p.config.SoftPinTTL)
		o.SoftPinEnd = p.now.UnixMilli + uint64(ttl.Milliseconds())
	}
	p.newKeys.expect(commit.Keys.Len())
	statuses, named, groups := make([]byte, commit.Keys.Len()), p.named, commit.Groups.GetData()
	keys := p.findEach(c.tenant, commit.Keys)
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
	return statuses
}

// commitOne stores o under the next key, with the given reservations as its replicas,
// unless the key has a value that is not to be replaced: the first commit wins.
func (p *Plan) commitOne(c *session, keys *finder, reservations []*reservation, commit *pb.Commit, o *object.Object) pb.Status {
	id, key, hash := keys.next()
	if p.newKeys.has(hash) || id != index.None && p.objects.Extra(id).changing {
		return pb.Status_STATUS_AGAIN
	}
	old, exists := p.standing(id)
	refusal := pb.Status_STATUS_OK
	switch {
	case id == index.None && p.outOfKeys():
		refusal = pb.Status_STATUS_TOO_MANY_KEYS
	case !exists:
	case !commit.Replace:
		refusal = pb.Status_STATUS_EXISTS
	case p.tasks.busy[old.Version] > 0:
		refusal = pb.Status_STATUS_BUSY
	default:
		o = inherit(*o, &old, commit)
	}
	o.Replicas = o.Replicas[:0]
	for _, res := range reservations {
		if refusal != pb.Status_STATUS_OK || p.leaving(res.Replica) {
			p.release(c, res)
		} else {
			p.useUp(res)
			o.Replicas = append(o.Replicas, res.Replica)
		}
	}
	switch {
	case refusal != pb.Status_STATUS_OK:
		return refusal
	case len(o.Replicas) == 0:
		return pb.Status_STATUS_LOST
	case id != index.None:
		p.mark(id)
	}
	p.newKeys.add(hash)
	o.Version = o.Replicas[0].ID
	p.repair.again = p.repair.again || len(o.Replicas) < min(int(o.Wanted), len(p.ring))
	p.counts.noteStored(o.Size())
	p.store(c.id, key, o)
	return pb.Status_STATUS_OK
}

// inherit gives a value the pins and the group of the one that it replaces.
func inherit(o object.Object, old *object.Object, commit *pb.Commit) *object.Object {
	o.HardPin = o.HardPin || old.HardPin
	if !commit.SoftPin && !commit.EndSoftPin {
		o.SoftPinEnd = old.SoftPinEnd
	}
	if len(o.Group) == 0 {
		o.Group = old.Group
	}
	return &o
}
