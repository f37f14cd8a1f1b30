package faults

import (
	"testing"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil/workload"
)

func TestAPinnedValueMayGoOnlyWithItsHolder(t *testing.T) {
	pin, miss := workload.Record{Op: workload.Pin, Outcome: workload.Succeeded}, workload.Record{Op: workload.Get, Outcome: workload.Absent}
	on := func(replicas ...[]string) workload.Record {
		return workload.Record{Op: workload.Stat, Outcome: workload.Succeeded, Holders: replicas}
	}
	for name, c := range map[string]struct {
		history []workload.Record
		lost    bool
	}{
		"all holders stayed":      {[]workload.Record{pin, miss}, true},
		"its holder stayed":       {[]workload.Record{pin, on([]string{"stays"}), miss}, true},
		"one replica stayed":      {[]workload.Record{pin, on([]string{"goes"}, []string{"stays"}), miss}, true},
		"its holder went":         {[]workload.Record{pin, on([]string{"goes"}), miss}, false},
		"a part of it went":       {[]workload.Record{pin, on([]string{"stays", "goes"}), miss}, false},
		"it was not acknowledged": {[]workload.Record{{Op: workload.Pin, Outcome: workload.Unfinished}, miss}, false},
	} {
		for i := range c.history { // The calls do not overlap.
			c.history[i].Key, c.history[i].Call, c.history[i].Return = "key", sys.Time(10*i+10), sys.Time(10*i+15)
		}
		report := checkPins(append(c.history,
			workload.Record{Op: workload.Steady, Key: "stays", Call: 1, Return: 99},
			workload.Record{Op: workload.Steady, Key: "goes", Call: 1, Return: 27}, workload.Record{Op: workload.Steady, Key: "goes", Call: 29, Return: 99}))
		if (report.lost != nil) != c.lost {
			t.Errorf("%s: lost is %v, and the report is %+v", name, c.lost, report)
		}
	}
}
