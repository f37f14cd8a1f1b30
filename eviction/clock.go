package eviction

// epoch counts time in requests, so that pools of any size and speed look alike. It wraps, which only
// misjudges the age of a key that has gone unused for 500 turnovers of the pool.
type epoch uint16

const (
	// epochsPerPool epochs pass while about as many objects are stored as the pool holds.
	epochsPerPool = 128
	// minEpoch, in stores, spreads the cost of learning in a pool of few objects.
	minEpoch = 8
	// clock.usual and clock.late are means over about so many requests.
	usualRequests, lateRequests = 1 << 14, 32
)

// clock moves by the same step at each request, whatever it stores. A conversation that misses stores
// a hundred times as many keys as one that hits, so a count of keys would blur the pauses of all others.
type clock struct {
	requests    float64 // how many have been seen, up to usualRequests
	usual, late float64 // the keys that a request stores, in the long run and of late
	passed      float64 // in this epoch, in stores
}

// tick notes a request that stores so many keys, and returns how many epochs have ended.
func (c *clock) tick(keys, objects int) int {
	size := float64(keys)
	c.requests = min(c.requests+1, usualRequests)
	c.usual += (size - c.usual) / c.requests
	c.late += (size - c.late) / min(c.requests, lateRequests)
	// The bounds keep it from standing or racing once requests have changed their size for good.
	c.passed += min(max(c.usual, c.late/4), 16*c.late)
	length := epochLength(objects)
	ended := int(c.passed / length)
	c.passed -= float64(ended) * length
	return min(ended, epochsPerPool)
}

func epochLength(objects int) float64 { return float64(max(minEpoch, objects/epochsPerPool)) }
