package eviction

import "math/bits"

// class groups keys that are expected to be used alike. It is made of what the order of keys
// in a call shows, and of the pauses between calls. What each class is worth is left to the model.
//
// It is a role and a history. The history is the key's own, or that of the chain that it
// continues, so the keys of one conversation share a class and go from its tail.
type class uint8

// role is a key's part in the call that last used it.
type role uint8

const (
	again role = iota // seen before
	fresh
	last // fresh, and at the end of its request: often a block that is not full
	roles
)

// history is what is known of a chain. Until it has come back often enough to be a regular,
// that is how often it has, and how many keys its last call added. A regular's is its last two pauses.
type history uint8

const (
	regular = 3
	// The number of new keys in a call is told apart by doublings, in so many steps.
	novelties = 8
	// So is the last pause, in epochs. The one before it is told apart in fewer, wider steps.
	pauses, earlierPauses = 10, 4

	firstRegular = regular * novelties
	histories    = firstRegular + pauses*earlierPauses
	classes      = int(roles) * histories

	// Engines cut a long request into calls of a power of two, from about this size.
	minCut = 64
)

func classOf(r role, h history) class { return class(r)*histories + class(h) }

func (c class) role() role       { return role(c / histories) }
func (c class) history() history { return history(c % histories) }

func doublings(n, steps int) history { return history(min(bits.Len(uint(n)), steps-1)) }

func newcomer(seen history, newKeys int) history {
	return seen*novelties + doublings(newKeys, novelties)
}

// seen counts the returns, up to regular.
func (h history) seen() history { return min(h/novelties, regular) }

// pause is a regular's last.
func (h history) pause() history { return (h - firstRegular) / earlierPauses }

// after returns the history of a chain that comes back at that age.
func (h history) after(age epoch, newKeys int) history {
	if h.seen() < regular-1 {
		return newcomer(h.seen()+1, newKeys)
	}
	pause := doublings(int(age), pauses)
	earlier := pause
	if h.seen() == regular {
		earlier = h.pause()
	}
	return firstRegular + pause*earlierPauses + earlier*earlierPauses/pauses
}

// sighting is one key of a call.
type sighting struct {
	class class
	known bool // it has a class from an earlier call
	// repeat is set if that call was part of the same use: a check before this
	// read or put, say, or another rank's read of the same block.
	repeat bool
	age    epoch // of that call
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
	var prefix history
	for i := range call {
		s, r := &call[i], fresh
		switch {
		case s.repeat:
			prefix = s.class.history()
			continue
		case s.known:
			prefix, r = s.class.history().after(s.age, newKeys), again
		case prefix.seen() < regular:
			prefix = newcomer(prefix.seen(), newKeys)
		case 2*newKeys >= len(call):
			// A short prefix that everyone shares says nothing of what follows it.
			prefix = newcomer(0, newKeys)
		}
		if r == fresh && i == len(call)-1 && i > 0 && !mayBeCut {
			r = last
		}
		if r == last && prefix.seen() < regular {
			prefix = 0 // These are much alike, and one class learns sooner than many.
		}
		s.class = classOf(r, prefix)
	}
}
