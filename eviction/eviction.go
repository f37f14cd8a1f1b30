// Package eviction chooses which objects make room for new ones. It is a
// building block of the master, not a stable API.
//
// A policy only ranks. It knows nothing of leases or pins: the master takes
// candidates in order, evicts those it may, and returns the others later.
// Policies do no I/O, read no clock, and are not safe for concurrent use.
package eviction

// ID names an object. IDs are small, above zero, and reused after Remove.
type ID = uint32

// Policy ranks objects for eviction. Every method takes constant time.
type Policy interface {
	// Add starts to rank a new object.
	Add(id ID)
	// Touch records a use of an added object, and puts it back in line if it was taken.
	Touch(id ID)
	// Remove forgets an added object, taken or not.
	Remove(id ID)
	// Take takes the best victim out of the line, if there is one.
	Take() (ID, bool)
	// Return puts an added object back at the front of the line, unless it is in line.
	Return(id ID)
}
