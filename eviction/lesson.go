package eviction

import (
	"encoding/binary"
	"math"
	"slices"
)

// lessonVersion must change with the meaning of a class, a band or an epoch. Lessons are stored data.
const lessonVersion = 1

// A lesson is a heading, and then a chapter for each class that has evidence.
type (
	heading struct {
		Version         uint8
		Requests, Usual float32 // the clock's
	}
	chapter struct {
		Class    class
		Evidence evidence
	}
)

func (p *learned) Lesson() []byte {
	var chapters []chapter
	for _, c := range p.model.known {
		if e := &p.model.records[c].evidence; slices.Max(e.Exposure[:]) > 0 {
			chapters = append(chapters, chapter{c, *e})
		}
	}
	if chapters == nil {
		return nil
	}
	// These fail only for types whose size is not fixed.
	lesson, _ := binary.Append(nil, binary.LittleEndian, heading{lessonVersion, float32(p.clock.requests), float32(p.clock.usual)})
	lesson, _ = binary.Append(lesson, binary.LittleEndian, chapters)
	return lesson
}

func (p *learned) Teach(lesson []byte) {
	var h heading
	n, err := binary.Decode(lesson, binary.LittleEndian, &h)
	if err != nil || h.Version != lessonVersion || !counts(h.Requests, h.Usual) {
		return
	}
	chapters := make([]chapter, len(lesson[n:])/binary.Size(chapter{}))
	if _, err := binary.Decode(lesson[n:], binary.LittleEndian, chapters); err != nil || slices.ContainsFunc(chapters, chapter.damaged) {
		return
	}
	for _, c := range p.model.known {
		p.model.records[c].evidence = evidence{}
	}
	for _, c := range chapters {
		p.model.meet(c.Class)
		p.model.records[c.Class].evidence = c.Evidence
	}
	p.model.rate()
	p.clock.requests, p.clock.usual, p.haveChosen = float64(h.Requests), float64(h.Usual), false
}

func (c chapter) damaged() bool {
	e := &c.Evidence
	return int(c.Class) >= classes || !counts(e.Lives, e.Calls) || !counts(e.Hits[:]...) || !counts(e.Exposure[:]...)
}

// counts reports whether all the numbers could be counts. It is false for one that is not a number.
func counts(numbers ...float32) bool {
	return slices.Min(numbers) >= 0 && slices.Max(numbers) <= math.MaxInt64
}
