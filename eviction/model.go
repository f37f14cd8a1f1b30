package eviction

import "math/bits"

// epoch counts time in stores, so that all members share the clock, and pools of
// any size and speed look alike. It wraps, which only misjudges the age of a key
// that has gone unused for a thousand turnovers of the pool.
type epoch uint16

const (
	// epochsPerPool epochs pass while as many objects are stored as the pool holds.
	epochsPerPool = 64
	// Keys are followed for horizonPools such turnovers after their last use.
	horizonPools = 8
	horizon      = horizonPools * epochsPerPool
	// Ages up to the horizon fall in bands: one each below 8, then four to a doubling.
	bands = 32
	// A band of a class follows its own hits once those came from about this many
	// calls. Until then it follows all classes together.
	priorCalls = 16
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
	// pooled is the hazard of all classes together.
	pooled [bands]float32
}

type record struct {
	known    bool
	lastCall uint32
	// open counts the lives that have not ended, by the epoch that they began in.
	open [horizon]uint32

	// These fade: the lives begun and the calls that began them, and by age, the
	// lives that ended in a hit and the epochs that lives spent there.
	lives, calls   float32
	hits, exposure [bands]float32

	// worth is the hits that an object of that age promises per epoch that it stays.
	worth [bands]float32
}

func (m *model) age(l life) epoch { return m.now - l.began }

func (m *model) begin(c class) life {
	r := &m.records[c]
	if !r.known {
		r.known, m.known = true, append(m.known, c)
		m.pool()
		r.rate(&m.pooled)
	}
	if r.lastCall != m.call {
		r.lastCall = m.call
		r.calls++
	}
	r.lives++
	r.open[m.now%horizon]++
	return life{m.now, c}
}

// end ends a life, in a hit or with nothing learned.
func (m *model) end(l life, hit bool) {
	r, age := &m.records[l.class], m.age(l)
	// The count is 0 only if a ghost was taken for another key.
	if open := &r.open[l.began%horizon]; age < horizon && *open > 0 {
		*open--
		if hit {
			r.hits[bandOf(age)]++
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
		r.lives, r.calls = fade(r.lives, keep), fade(r.calls, keep)
		for band := range bands {
			var open uint32
			for age, end := bandStart(band), bandStart(band+1); age < end; age++ {
				open += r.open[(m.now-epoch(age))%horizon]
			}
			r.hits[band], r.exposure[band] = fade(r.hits[band], keep), fade(r.exposure[band]+float32(open), keep)
		}
	}
	m.pool()
	for _, c := range m.known {
		m.records[c].rate(&m.pooled)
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
		m.records[c].open[m.now%horizon] = 0
	}
}

// estimate is hits over exposure, drawn toward a prior that counts as so many hits.
func estimate(hits, exposure, prior, weight float32) float32 {
	return (hits + weight) / (exposure + weight/prior)
}

// pool estimates the hazard of all classes together. Its prior falls with age, so
// a model that has learned nothing ranks as LRU does.
func (m *model) pool() {
	var hits, exposure [bands]float32
	for _, c := range m.known {
		for band := range bands {
			hits[band] += m.records[c].hits[band]
			exposure[band] += m.records[c].exposure[band]
		}
	}
	for band := range bands {
		m.pooled[band] = estimate(hits[band], exposure[band], 0.25/float32(1+bandStart(band)), 1)
	}
}

// rate sets the worth of each age: the most hits per epoch that any length of
// stay from there would bring, which is the Gittins index.
func (r *record) rate(pooled *[bands]float32) {
	// The keys of one call come back together, so they are one piece of evidence.
	run := (r.lives + 1) / (r.calls + 1)
	var hits, expected float32
	for band := range bands {
		hits += r.hits[band]
		expected += r.exposure[band] * pooled[band]
	}
	scale := estimate(hits, expected, 1, run)

	// later holds the best stays that follow one another, the earliest on top. A
	// stay takes in the next for as long as that one pays better.
	type stay struct{ hits, time float32 }
	var later [bands]stay
	for band, n := bands-1, 0; band >= 0; band, n = band-1, n+1 {
		hazard := estimate(r.hits[band], r.exposure[band], scale*pooled[band], priorCalls*run)
		width := float32(bandStart(band+1) - bandStart(band))
		s := stay{time: width / (1 + hazard*width)}
		for s.hits = hazard * s.time; n > 0 && later[n-1].hits*s.time > s.hits*later[n-1].time; n-- {
			left := 1 - s.hits
			s = stay{s.hits + left*later[n-1].hits, s.time + left*later[n-1].time}
		}
		later[n], r.worth[band] = s, s.hits/s.time
	}
}
