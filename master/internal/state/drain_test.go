package state

import (
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
)

// drainHost drains the segments of a host one after another, as ranks that close do.
func (v *serving) drainHost(name string) *wire.DrainReport {
	var ids []wire.SegmentID
	v.client = v.holder
	for v.leader.Host(name) != nil {
		seg := v.leader.Host(name).Segments()[0]
		ids = append(ids, seg.Id)
		v.must(v.propose(func(p *Plan) error { return p.Drain(seg.Address) }))
		for copies := []*wire.Copy(nil); v.leader.Segment(seg.Id) != nil; {
			v.pass(TickInterval, []*actor{v.holder})
			copies = copiesOf(v.send(&wire.Change{Copied: copies, Fetch: true}))
		}
	}
	return v.lead().DrainReport(ids)
}

func TestADrainInAFullPoolKeepsChainsWholeAndTogether(t *testing.T) {
	prompts := conversations(2000, 100)
	v := newServing(t, site{engines: 8, ranks: 2, blocksPerHost: 1600})
	v.run(prompts)
	recent := prompts[len(prompts)-200:]
	before, _ := v.usable(recent)
	report := v.drainHost("10.0.0.0")
	after, kept := v.usable(recent)
	t.Logf("%d of %d blocks are usable, and a lost host would leave %.3f; %v", after, before, kept, report)
	if float64(after) < 0.95*float64(before) || kept < 0.75 || v.leader.Stats().Keys < 7*1600*99/100 {
		t.Errorf("that is not good enough, or %d values are too few", v.leader.Stats().Keys)
	}
	if report.Moved+report.Lost < 1600 || report.Moved < 1000 || report.Lost == 0 {
		t.Error("the report is wrong")
	}
}

func TestTheTimelineKeepsReadsInOrderWithinBoundedMemory(t *testing.T) {
	var line timeline
	const moments = 20 * maxMoments
	at := func(i uint64) moment { return moment{sys.Time(time.Duration(i) * time.Second), 100 * i} }
	for i := range uint64(moments) {
		line.note(at(i))
	}
	for i := uint64(0); i < moments; i += 997 {
		if got := line.versionAt(at(i).at, at(moments)); got+1 < 100*i || got > 100*i+1 || len(line) > maxMoments {
			t.Fatalf("second %d has the version %d, with %d moments", i, got, len(line))
		}
	}
}
