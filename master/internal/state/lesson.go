// This file passes on what the eviction policy has learned. Only a leader sees lookups, so it writes that
// into the log now and then, for the next leader or for itself after a restart.

package state

import (
	"time"

	"github.com/mooncake/mooncake/eviction"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

// lessonPause keeps lessons, of up to 60 KB each, a small part of the log.
const lessonPause = 30 * time.Second

// learner is nil if the policy does not learn.
func (r *ranking) learner() eviction.Learner {
	learner, _ := r.policy().(eviction.Learner)
	return learner
}

func (l *Leader) takeUpLesson() {
	if learner := l.ranking.learner(); learner != nil {
		learner.Teach(l.Lesson())
	}
	l.lessonAt, l.lessonID = l.tookOverAt, l.firstID
}

// lessonDue is false for an idle pool, in which the policy's time stands still.
func (l *Leader) lessonDue(now sys.Time) bool {
	return now.Sub(l.lessonAt) >= lessonPause && l.Counters().NextID > l.lessonID && l.Counters().Format >= replicated.LessonFormat
}

func (p *Plan) passOnLesson() {
	if !p.lessonDue(p.now.Time) {
		return
	}
	p.lessonAt, p.lessonID = p.now.Time, p.Counters().NextID
	if learner := p.ranking.learner(); learner != nil {
		if lesson := learner.Lesson(); lesson != nil {
			p.entry.Lesson(lesson)
		}
	}
}
