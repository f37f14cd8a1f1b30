package eviction

// Pool is a cache of keys without values, for trying a policy on a workload. It
// tells the policy what the master would, and has no leases or pins.
type Pool struct {
	policy Policy
	free   int64
	size   int64
	ids    map[uint64]ID
	held   []held // by ID
	unused []ID
	call   []Key
}

type held struct {
	key  uint64
	size int64
}

// NewPool returns an empty pool of that size.
func NewPool(policy Policy, size int64) *Pool {
	return &Pool{policy: policy, size: size, free: size, ids: map[uint64]ID{}, held: make([]held, 1)}
}

// Look looks keys up, and reports which are present.
func (p *Pool) Look(keys []uint64, access Access) []bool {
	present := make([]bool, len(keys))
	p.call = p.call[:0]
	for i, key := range keys {
		p.call = append(p.call, Key{p.ids[key], mix(key)})
		present[i] = p.call[i].ID != 0
	}
	p.policy.Use(p.call, access)
	return present
}

// Put stores the keys that are absent. A batch that is larger than the pool loses its end.
func (p *Pool) Put(keys []uint64, sizeOf func(key uint64) int64) {
	p.call = p.call[:0]
	room := p.size
	for _, key := range keys {
		size := sizeOf(key)
		if p.ids[key] != 0 || size > room {
			continue
		}
		for p.free < size {
			id, _ := p.policy.Take()
			if id == 0 {
				continue
			}
			victim := p.held[id]
			p.policy.Remove(Key{id, mix(victim.key)})
			delete(p.ids, victim.key)
			p.free, p.unused = p.free+victim.size, append(p.unused, id)
		}
		id := ID(len(p.held))
		if n := len(p.unused); n > 0 {
			id, p.unused = p.unused[n-1], p.unused[:n-1]
		} else {
			p.held = append(p.held, held{})
		}
		p.ids[key], p.held[id] = id, held{key, size}
		p.free, room = p.free-size, room-size
		p.call = append(p.call, Key{id, mix(key)})
	}
	p.policy.Add(p.call)
}

// mix is the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
