package eviction

import (
	"math"
	"slices"
)

const (
	// An object is young for this many epochs after a use. It then goes only if
	// nothing else can, so that a value outlasts the calls that surround its put,
	// and a further lookup counts as part of the same use.
	young = 2
	// Each class has a queue for each age up to young, and one for all the older.
	// Victims come from the last two: a class that is hit late is best thinned
	// early, so that those that stay are kept long enough.
	stages = young + 2
	// The model remembers at least so many stores, and so many requests. That gives a small pool enough evidence to go by.
	minMemory, minRequests = 1 << 18, 1 << 16
	// maxChain is more than a chain has keys. It bounds the work of showYoungest.
	maxChain = 4096
	// maxSpared is how many objects one Take may put back in line.
	maxSpared = 8
	// lookAhead is how many keys ahead of its use memory is prefetched.
	lookAhead = 12
)

// learned evicts the object that promises the fewest hits for the time that it
// would stay. A hit is taken to be worth its bytes, as a prefill is, so size
// cancels out. The model learns what each class promises at each age, the ghosts
// let it see the hits that were missed, and the rival keeps it from losing to LRU.
type learned struct {
	queues        queues[object]
	model         model
	ghosts        ghosts
	rival         rival
	conversations conversations

	objects int
	clock   clock
	// leading is set in an epoch with a lookup or a choice of victim. A follower
	// has neither, and must not learn that nothing is ever used.
	leading bool
	turn    int // see Follow

	// The last victim's queue and life. Those behind it with that life are as good.
	chosen     queue
	chosenLife life
	haveChosen bool

	gone []removal // not yet among the ghosts

	call []sighting // scratch space
}

type object struct {
	life
	call    uint16 // the number of its last call, which orders the objects in a pool so small that all are young
	checked bool   // its last lookup was a Check, whose Read is still to come
}

type removal struct {
	hash uint64
	life life
}

func newLearned() *learned {
	return &learned{queues: newQueues[object](uint32(classes * stages)), ghosts: newGhosts(), rival: newRival()}
}

func queueAt(c class, age epoch) queue { return queue(c)*stages + queue(min(age, stages-1)) }

func (p *learned) queueOf(l life) queue { return queueAt(l.class, p.model.age(l)) }

func (p *learned) Add(keys []Key) { p.AddTo(0, keys) }

// AddTo and Use queue a call's keys so that its last comes first, and a chain goes from its tail.
func (p *learned) AddTo(conversation uint32, keys []Key) {
	if len(keys) == 0 {
		return
	}
	p.bury()
	p.call = p.call[:0]
	for i, key := range keys {
		for _, next := range ahead(keys, i) {
			p.ghosts.prefetch(next.Hash)
		}
		p.call = append(p.call, p.recall(key.Hash, false))
	}
	p.classify()
	p.joinConversation(conversation, keys)
	p.objects += len(keys)
	p.rival.objects = p.objects
	for i, key := range keys {
		l := p.model.begin(p.call[i].class)
		p.queues.add(key.ID, object{life: l, call: uint16(p.model.call)})
		if p.call[i].repeat { // A lookup missed it, and queued the head of its chain then. It must go before that head.
			p.queues.restore(p.queueOf(l), key.ID)
		}
	}
	for i, key := range slices.Backward(keys) {
		if s := p.call[i]; !s.repeat {
			p.queues.moveToBack(queueAt(s.class, 0), key.ID)
		}
		p.ghosts.growToward(p.objects * (horizonPools - 1))
		p.rival.keep(key.Hash)
	}
	p.tick(len(keys))
}

func (p *learned) Use(keys []Key, access Access) {
	p.bury()
	p.leading, p.call = true, p.call[:0]
	for i, key := range keys {
		for _, next := range ahead(keys, i) {
			p.prefetch(next)
		}
		p.call = append(p.call, p.sight(key, access))
	}
	p.classify()
	for i, key := range slices.Backward(keys) {
		if i >= lookAhead {
			p.queues.prefetchNeighbours(keys[i-lookAhead].ID)
		}
		s := p.call[i]
		p.rival.use(key, s.repeat)
		switch {
		case key.ID != 0:
			p.renew(key.ID, s.class, !s.repeat)
		case !s.repeat:
			// Its put will come without the rest of this call, which decided its class.
			p.ghosts.remember(key.Hash, life{p.model.now, s.class}, true, p.model.now)
		}
	}
	if access == Check && !slices.ContainsFunc(keys, func(key Key) bool { return key.ID == 0 }) {
		p.tick(0) // No put will follow.
	}
}

// sight says what is known of a key that is being looked up.
func (p *learned) sight(key Key, access Access) sighting {
	if key.ID == 0 {
		return p.recall(key.Hash, true)
	}
	o := p.queues.at(key.ID)
	s := sighting{class: o.class, known: true, age: p.model.age(o.life), repeat: p.model.age(o.life) < young || o.checked && access == Read}
	o.checked = access == Check
	return s
}

// ahead returns the items to prefetch when that of index i is reached.
func ahead[T any](items []T, i int) []T {
	end := min(i+lookAhead+1, len(items))
	if i == 0 {
		return items[1:end]
	}
	return items[min(i+lookAhead, end):end]
}

func (p *learned) prefetch(key Key) {
	if key.ID != 0 {
		p.queues.prefetch(key.ID)
	} else {
		p.ghosts.prefetch(key.Hash)
	}
}

func (p *learned) classify() {
	classify(p.call)
	p.model.call++
}

// renew starts an object's next life.
func (p *learned) renew(id ID, next class, hit bool) {
	o := p.queues.at(id)
	if o.life != (life{p.model.now, next}) {
		p.model.end(o.life, hit)
		o.life = p.model.begin(next)
	}
	o.call = uint16(p.model.call)
	p.queues.moveToBack(p.queueOf(o.life), id)
}

// recall says what is known of a key without an object, which is being looked up or else stored.
func (p *learned) recall(hash uint64, lookup bool) sighting {
	g := p.ghosts.find(hash)
	if g.in == nil {
		return sighting{}
	}
	if !g.asked() {
		p.model.end(g.life(), lookup)
	}
	if !g.asked() || !lookup {
		g.forget()
	}
	return sighting{class: g.life().class, known: true, age: p.model.age(g.life()), repeat: g.asked()}
}

// tick notes a request that has stored so many keys.
func (p *learned) tick(stored int) {
	ended := p.clock.tick(stored, p.objects)
	for range ended {
		p.advance()
	}
	p.leading, p.rival.request = p.leading && ended == 0, p.clock.usual
}

// advance ends an epoch.
func (p *learned) advance() {
	if p.leading {
		memory := max(float64(horizonPools*p.objects), minMemory, minRequests*p.clock.usual)
		p.model.learn(float32(1 - epochLength(p.objects)/memory))
	}
	p.model.advance()
	p.rival.advance()
	for _, c := range p.model.known {
		for age := epoch(stages - 1); age > 0; age-- {
			p.queues.splice(queueAt(c, age), queueAt(c, age-1))
		}
	}
	p.haveChosen = false
}

func (p *learned) Remove(key Key) {
	p.queues.unlink(key.ID)
	p.objects--
	p.ghosts.prefetch(key.Hash)
	if p.gone = append(p.gone, removal{key.Hash, p.queues.at(key.ID).life}); len(p.gone) == 4*lookAhead {
		p.bury()
	}
}

// bury makes ghosts of the removed keys, whose buckets have been prefetched meanwhile.
func (p *learned) bury() {
	for _, r := range p.gone {
		p.ghosts.remember(r.hash, r.life, false, p.model.now)
	}
	p.gone = p.gone[:0]
}

// Follow takes objects that the leader has kept, though they are older than its
// victim, to have been used. It tries the victim's class and each other in turn,
// which keeps up and takes constant time.
func (p *learned) Follow(victim ID) {
	evicted := p.queues.at(victim).life
	p.turn = (p.turn + 1) % len(p.model.known)
	for _, c := range []class{evicted.class, p.model.known[p.turn]} {
		id := p.queues.first(queueAt(c, stages-1))
		if id != 0 && p.model.age(p.queues.at(id).life) > p.model.age(evicted) {
			p.renew(id, classOf(again, max(newcomer(1, 0), c.history())), false)
		}
	}
}

func (p *learned) Take() (ID, bool) {
	p.leading = true
	for range maxSpared {
		if id := p.queues.first(p.chosen); !p.haveChosen || id == 0 || p.queues.at(id).life != p.chosenLife {
			p.choose()
		}
		if id, ok := p.queues.take(p.chosen); !ok || !p.spare(id) {
			return id, ok
		}
	}
	return 0, true
}

// choose finds the queue whose first object is worth least, or else is oldest.
func (p *learned) choose() {
	least, oldest, asLRU := float32(math.Inf(1)), uint32(0), p.rival.winning() || !p.model.informed
	for _, c := range p.model.known {
		if !asLRU {
			p.showYoungest(c)
		}
		for stage := range epoch(stages) {
			id := p.queues.first(queueAt(c, stage))
			if id == 0 {
				continue
			}
			o, worth := p.queues.at(id), float32(math.MaxFloat32)
			if stage >= young && !asLRU {
				worth = p.model.worth(o.life)
			}
			age := uint32(p.model.age(o.life))<<16 | uint32(uint16(p.model.call)-o.call)
			if worth < least || worth == least && age > oldest {
				least, oldest = worth, age
				p.chosen, p.chosenLife, p.haveChosen = queueAt(c, stage), o.life, stage >= young
			}
		}
	}
}

// showYoungest refills a class's queue of the youngest that may go, from the back of
// the older ones, if they are worth less than the oldest. The next epoch puts them back.
func (p *learned) showYoungest(c class) {
	youngest, older := queueAt(c, young), queueAt(c, stages-1)
	id := p.queues.last(older)
	if id == 0 || p.queues.first(youngest) != 0 {
		return
	}
	l := p.queues.at(id).life
	if p.model.worth(l) >= p.model.worth(p.queues.at(p.queues.first(older)).life) {
		return
	}
	for n := 0; n < maxChain && id != 0 && p.queues.at(id).life == l; n, id = n+1, p.queues.last(older) {
		p.queues.unlink(id)
		p.queues.restore(youngest, id)
	}
}

func (p *learned) Return(id ID) {
	p.queues.restore(p.queueOf(p.queues.at(id).life), id)
	p.haveChosen = false
}
