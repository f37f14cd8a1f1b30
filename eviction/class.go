package eviction

import "math/bits"

// class groups keys that are expected to be used alike. It is made of what the
// order of keys in a call shows; what each class is worth is left to the model.
type class uint8

const (
	// How often a key or its prefix was seen is counted up to maxSeen.
	maxSeen = 7
	// The number of new keys in a call is told apart by doublings, in so many steps.
	novelties = 8
	classes   = int(roles) * (maxSeen + 1) * novelties
	// Engines cut a long request into calls of a power of two, from about this size.
	minCut = 64
)

// role is a key's part in the call that last used it.
type role uint8

const (
	again role = iota // seen before
	fresh
	last // fresh, and at the end of its request: often a block that is not full
	roles
)

func classOf(r role, seen uint8, newKeys int) class {
	return class(r)<<6 | class(min(seen, maxSeen))<<3 | class(min(bits.Len(uint(newKeys)), novelties-1))
}

func (c class) role() role  { return role(c >> 6) }
func (c class) seen() uint8 { return uint8(c>>3) & maxSeen }

// sighting is one key of a call.
type sighting struct {
	class class
	known bool // it has a class from an earlier call
	// repeat is set if that call was part of the same use: a check before this
	// read or put, say, or another rank's read of the same block.
	repeat bool
}

// classify gives each key of a call its next class. Repeats keep theirs.
func classify(call []sighting) {
	newKeys := 0
	for _, s := range call {
		if !s.known || s.repeat && s.class.role() != again {
			newKeys++
		}
	}
	mayBeCut := len(call) >= minCut && bits.OnesCount(uint(len(call))) == 1
	var prefix uint8
	for i := range call {
		switch s := &call[i]; {
		case s.repeat:
			prefix = s.class.seen()
		case s.known:
			prefix = s.class.seen() + 1
			s.class = classOf(again, prefix, newKeys)
		case i == len(call)-1 && i > 0 && !mayBeCut:
			s.class = classOf(last, 0, 0)
		case prefix >= maxSeen && 2*newKeys >= len(call):
			// A short prefix that everyone shares says nothing of what follows it.
			s.class = classOf(fresh, 0, newKeys)
		default:
			s.class = classOf(fresh, prefix, newKeys)
		}
	}
}
