package wire

import (
	"errors"
	"fmt"
	"slices"
)

const (
	// maxHints bounds the lists of preferred and avoided segments.
	maxHints         = 4096
	maxVersionLength = 64
	// MaxScopedKey bounds a key behind its tenant and that one's length.
	MaxScopedKey = 2 + MaxNameLength + MaxKeyLength
)

// Kinds counts the things that a request asks for. One without any asks for the role.
func (r *Request) Kinds() uint64 {
	return Flag(r.Lookup != nil) + Flag(r.List != nil) + Flag(r.DiskPoll != nil) + Flag(r.Change != nil) + Flag(r.Prefix != nil)
}

// Check refuses a request that is malformed or past a limit. The master's state
// machine relies on it.
func (r *Request) Check() error {
	if r.Kinds() > 1 {
		return errors.New("a request is of more than one kind")
	}
	if l := r.Lookup; l != nil {
		return errors.Join(l.Keys.check(1), atMost("avoided segments", len(l.Avoid), maxHints))
	}
	if l := r.List; l != nil {
		return atMost("bytes in a prefix", len(l.Prefix), MaxKeyLength)
	}
	if p := r.DiskPoll; p != nil {
		return p.Check.check(false)
	}
	c := r.Change
	if c == nil {
		return r.Prefix.check(1)
	}
	if c.Fetch && c.Reserve != nil {
		return errors.New("a change both reserves and fetches")
	}
	if c.Spilled != nil && c.Unspilled != nil {
		return errors.New("a change both spills and unspills")
	}
	return errors.Join(c.Spilled.check(true), c.Unspilled.check(false),
		atMost("copies", len(c.Copied), MaxCopies),
		atMost("lanes", int(c.Lane)+1, MaxLanes),
		atMost("released reservations", len(c.Release), MaxKeys*MaxReplicas),
		c.Commit.check(), c.Reserve.check(), c.Remove.GetKeys().check(1), c.Pin.GetKeys().check(1), CheckPattern(c.Purge.GetPattern()))
}

func (c *Commit) check() error {
	if c == nil {
		return nil
	}
	n, reservations := c.Keys.Len(), 0
	for _, count := range c.Counts {
		if count < 1 || count > MaxReplicas {
			return fmt.Errorf("a key is committed with %d replicas; 1 to %d are possible", count, MaxReplicas)
		}
		reservations += int(count)
	}
	if len(c.Counts) != n || len(c.Reservations) != reservations ||
		!noneOr(len(c.Checksums), n) || !noneOr(c.Groups.Len(), n) {
		return errors.New("the lists of a commit differ in length")
	}
	return errors.Join(c.Keys.check(1), c.Groups.check(0), atMost("replicas", int(c.WantedReplicas), MaxReplicas),
		atMost("avoided segments", len(c.Avoid), maxHints))
}

func (r *Reserve) check() error {
	if r == nil {
		return nil
	}
	if !noneOr(r.Keys.Len(), len(r.Sizes)) || r.Claim && r.Keys.Len() == 0 {
		return errors.New("the lists of a reservation differ in length")
	}
	if slices.ContainsFunc(r.Sizes, func(size uint64) bool { return size == 0 || size > MaxSize }) {
		return fmt.Errorf("a value must have 1 to %d bytes", uint64(MaxSize))
	}
	return errors.Join(r.Keys.check(1),
		atMost("values", len(r.Sizes), MaxKeys), atMost("replicas", int(r.Replicas), MaxReplicas),
		atMost("preferred and avoided segments", len(r.Preferred)+len(r.Avoid), maxHints))
}

// Check refuses a listing whose keys do not match their lengths.
func (l *Listing) Check() error { return l.GetKeys().check(1) }

func (r *Records) check(withSources bool) error {
	n := r.GetKeys().Len()
	if len(r.GetVersions()) != n || len(r.GetFiles()) != n || withSources && len(r.GetSources()) != n {
		return errors.New("the lists of a disk's records differ in length")
	}
	return r.GetKeys().within(1, MaxScopedKey)
}

// Check refuses work whose lists do not match.
func (w *DiskWork) Check() error {
	if len(w.GetDrop().GetFiles()) != len(w.GetDrop().GetVersions()) {
		return errors.New("the lists of a disk's records differ in length")
	}
	return w.GetKeys().within(1, MaxScopedKey)
}

func (k *Keys) check(shortest uint32) error { return k.within(shortest, MaxKeyLength) }

func (k *Keys) within(shortest, longest uint32) error {
	total := 0
	for _, n := range k.GetLengths() {
		if n < shortest || n > longest {
			return fmt.Errorf("a key has %d bytes; %d to %d are possible", n, shortest, longest)
		}
		total += int(n)
	}
	if total != len(k.GetData()) {
		return errors.New("the keys do not match their lengths")
	}
	return atMost("keys", k.Len(), MaxKeys)
}

// Check refuses names that are past their limit.
func (r *OpenSessionRequest) Check() error {
	return errors.Join(atMost("bytes in a tenant's name", len(r.Tenant), MaxNameLength),
		atMost("bytes in a client's name", len(r.Name), MaxNameLength))
}

// Check refuses a heartbeat that is past a limit.
func (r *HeartbeatRequest) Check() error {
	return errors.Join(atMost("sessions that still write", len(r.StillWriting), MaxSessions),
		atMost("bytes in a version", len(r.Version), maxVersionLength))
}

// Check refuses a task that is malformed or past a limit.
func (r *StartTaskRequest) Check() error {
	if len(r.Id) != TaskIDLength || len(r.Targets) == 0 || r.Source != "" && len(r.Targets) > 1 {
		return errors.New("a task needs an id and a target, and a move has only one")
	}
	return errors.Join(atMost("bytes in a key", len(r.Key), MaxKeyLength), atMost("targets", len(r.Targets), MaxReplicas))
}

// Check refuses a list of peers that is past its limit.
func (r *JoinRequest) Check() error { return atMost("peers", len(r.Peers), MaxMembers) }

// Check refuses a segment that nobody could use.
func (s *Segment) Check() error {
	if s.GetSize() == 0 || s.Size > MaxSize || s.Address == "" {
		return fmt.Errorf("a segment needs an address and 1 to %d bytes", uint64(MaxSize))
	}
	return atMost("bytes in a segment's address or host", max(len(s.Address), len(s.Host)), MaxNameLength)
}

func noneOr(n, want int) bool { return n == 0 || n == want }

func atMost(what string, n, limit int) error {
	if n > limit {
		return fmt.Errorf("a request has %d %s; the limit is %d", n, what, limit)
	}
	return nil
}
