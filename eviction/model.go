package eviction

import "math/bits"

const (
	// Keys are followed for horizonPools turnovers of the pool after their last use.
	horizonPools = 8
	horizon      = horizonPools * epochsPerPool
	// Ages up to the horizon fall in bands: one each below 8, then four to a doubling.
	bands = 36
	// A band of a class follows its own hits once those came from about this many
	// calls. Until then it follows its prior. The same holds for a family, and for the scale of a prior.
	priorCalls, familyPriorCalls, scaleCalls = 16, 4, 8
	// What is learned changes slowly, so classes are rated only once in so many epochs.
	ratingPause = 8
	minHitShare = 0.001
)

func bandOf(age epoch) int {
	if age < 8 {
		return int(age)
	}
	shift := bits.Len16(uint16(age)) - 3
	return shift*4 + int(age>>shift)
}

func bandStart(band int) int {
	if band < 8 {
		return band
	}
	return (4 + band%4) << (band/4 - 1)
}

// life is the time from one use of a key to the next. Eviction does not end it,
// so what the model learns does not depend on what the policy chose.
type life struct {
	began epoch
	class class
}

// model learns how soon the keys of each class are used again. It estimates the
// hazard at each age, hits over time spent waiting, since that counts the lives
// that have not ended yet.
type model struct {
	now     epoch
	call    uint32 // the owner raises it for each call
	records [classes]record
	known   []class // those that have had a life
	// informed is false while hits are so rare that they may all be ghosts taken for other keys.
	informed bool
}

type record struct {
	known    bool
	lastCall uint32
	// open counts the lives that have not ended, by the epoch that they began in.
	open [horizon]uint32
	// waiting sums open by band of age.
	waiting [bands]uint32

	evidence
	// worth is the hits that an object of that age promises per epoch that it stays.
	worth [bands]float32
}

// evidence fades. It has the lives begun and the calls that began them, and by age, the
// lives that ended in a hit and the epochs that lives spent there.
type evidence struct {
	Lives, Calls   float32
	Hits, Exposure [bands]float32
}

// hazards has the hits for each epoch of waiting, by age.
type hazards [bands]float32

func (m *model) age(l life) epoch { return m.now - l.began }

// meet reports whether a class is new.
func (m *model) meet(c class) bool {
	r := &m.records[c]
	if r.known {
		return false
	}
	r.known, m.known = true, append(m.known, c)
	return true
}

func (m *model) begin(c class) life {
	r := &m.records[c]
	if m.meet(c) {
		m.rate()
	}
	if r.lastCall != m.call {
		r.lastCall = m.call
		r.Calls++
	}
	r.Lives++
	r.open[m.now%horizon]++
	r.waiting[0]++
	return life{m.now, c}
}

// end ends a life, in a hit or with nothing learned.
func (m *model) end(l life, hit bool) {
	r, age := &m.records[l.class], m.age(l)
	// The count is 0 only if a ghost was taken for another key.
	if open := &r.open[l.began%horizon]; age < horizon && *open > 0 {
		*open--
		r.waiting[bandOf(age)]--
		if hit {
			r.Hits[bandOf(age)]++
		}
	}
}

func (m *model) worth(l life) float32 {
	if age := m.age(l); age < horizon {
		return m.records[l.class].worth[bandOf(age)]
	}
	return 0
}

// learn accounts for the epoch that is ending, and keeps that share of the past.
func (m *model) learn(keep float32) {
	for _, c := range m.known {
		r := &m.records[c]
		r.Lives, r.Calls = fade(r.Lives, keep), fade(r.Calls, keep)
		for band := range bands {
			r.Hits[band], r.Exposure[band] = fade(r.Hits[band], keep), fade(r.Exposure[band]+float32(r.waiting[band]), keep)
		}
	}
	if m.now%ratingPause == 0 {
		m.rate()
	}
}

// fade stops short of subnormal numbers, on which arithmetic is slow.
func fade(count, keep float32) float32 {
	if count < 1e-6 {
		return 0
	}
	return count * keep
}

func (m *model) advance() {
	m.now++
	for _, c := range m.known {
		r := &m.records[c]
		for band := range bands {
			outgrown := r.open[(m.now-epoch(bandStart(band+1)))%horizon]
			if r.waiting[band] -= outgrown; band+1 < bands {
				r.waiting[band+1] += outgrown
			}
		}
		r.open[m.now%horizon] = 0
	}
}

// estimate is hits over exposure, drawn toward a prior that counts as so many hits.
func estimate(hits, exposure, prior, weight float32) float32 {
	return (hits + weight) / (exposure + weight/prior)
}

// rate sets what each class is worth. A class has few hits of its own, so it leans on its family: the
// regulars with the same last pause. A family leans on all classes together, and those on a prior that
// falls with age, so a model that has learned nothing ranks as LRU does.
func (m *model) rate() {
	var all evidence
	var families [pauses]evidence
	for _, c := range m.known {
		all.add(&m.records[c].evidence)
		if c.history().seen() == regular && c.role() == again {
			families[c.history().pause()].add(&m.records[c].evidence)
		}
	}
	var pooled hazards
	var hits float32
	for band := range bands {
		hits += all.Hits[band]
		pooled[band] = estimate(all.Hits[band], all.Exposure[band], 0.25/float32(1+bandStart(band)), 1)
	}
	m.informed = hits > all.Lives*minHitShare
	var ofFamily [pauses]hazards
	for i := range families {
		ofFamily[i] = families[i].hazards(&pooled, familyPriorCalls)
	}
	for _, c := range m.known {
		r, prior := &m.records[c], &pooled
		if h := c.history(); h.seen() == regular {
			prior = &ofFamily[h.pause()]
		}
		r.worth = gittins(r.hazards(prior, priorCalls))
	}
}

func (e *evidence) add(other *evidence) {
	e.Lives, e.Calls = e.Lives+other.Lives, e.Calls+other.Calls
	for band := range bands {
		e.Hits[band] += other.Hits[band]
		e.Exposure[band] += other.Exposure[band]
	}
}

// hazards draws the evidence toward a prior, which is first scaled to fit it, and counts as so many calls.
func (e *evidence) hazards(prior *hazards, calls float32) (own hazards) {
	// The keys of one call come back together, so they are one piece of evidence.
	run := (e.Lives + 1) / (e.Calls + 1)
	var hits, expected float32
	for band := range bands {
		hits += e.Hits[band]
		expected += e.Exposure[band] * prior[band]
	}
	scale := estimate(hits, expected, 1, scaleCalls*run)
	for band := range bands {
		own[band] = estimate(e.Hits[band], e.Exposure[band], scale*prior[band], calls*run)
	}
	return own
}

// gittins returns the worth of each age: the most hits per epoch that any length of stay from there would bring.
func gittins(of hazards) (worth [bands]float32) {
	// later holds the best stays that follow one another, the earliest on top. A
	// stay takes in the next for as long as that one pays better.
	type stay struct{ hits, time float32 }
	var later [bands]stay
	for band, n := bands-1, 0; band >= 0; band, n = band-1, n+1 {
		hazard, width := of[band], float32(bandStart(band+1)-bandStart(band))
		s := stay{time: width / (1 + hazard*width)}
		for s.hits = hazard * s.time; n > 0 && later[n-1].hits*s.time > s.hits*later[n-1].time; n-- {
			left := 1 - s.hits
			s = stay{s.hits + left*later[n-1].hits, s.time + left*later[n-1].time}
		}
		later[n], worth[band] = s, s.hits/s.time
	}
	return worth
}
