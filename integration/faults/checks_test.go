package faults

import (
	"testing"

	"github.com/mooncake/mooncake/internal/clock"
)

// inTurn makes a history of calls on one key that do not overlap. The i-th begins at 10(i+1).
func inTurn(calls ...record) []record {
	for i := range calls {
		calls[i].Key, calls[i].Call, calls[i].Return = "key", clock.Time(10*i+10), clock.Time(10*i+15)
	}
	return calls
}

func TestTheModelTellsRightHistoriesFromWrong(t *testing.T) {
	put := func(v uint64) record { return record{Op: opPut, Value: v, Outcome: succeeded} }
	get := func(v uint64) record { return record{Op: opGet, Value: v, Outcome: succeeded} }
	var (
		failedPut    = record{Op: opPut, Value: 9, Outcome: unfinished}
		miss         = record{Op: opGet, Outcome: absent}
		unreachable  = record{Op: opGet, Outcome: "unreachable"}
		exists       = record{Op: opExists, Outcome: succeeded}
		remove       = record{Op: opRemove, Outcome: succeeded}
		failedRemove = record{Op: opRemove, Outcome: "no master"}
	)
	for name, c := range map[string]struct {
		history []record
		legal   bool
	}{
		"evicted":                      {inTurn(put(1), get(1), miss), true},
		"the first put stays":          {inTurn(put(1), put(2), get(1)), true},
		"evicted between puts":         {inTurn(put(1), put(2), get(2)), true},
		"back within reach":            {inTurn(put(1), unreachable, get(1)), true},
		"a failed put lands late":      {inTurn(failedPut, miss, exists, get(9)), true},
		"a failed removal did nothing": {inTurn(put(1), failedRemove, get(1)), true},
		"never put":                    {inTurn(put(1), get(2)), false},
		"read before its put":          {inTurn(get(1), put(1)), false},
		"read after its removal":       {inTurn(put(1), remove, get(1)), false},
		"back after a miss":            {inTurn(put(1), miss, get(1)), false},
		"back after its successor":     {inTurn(put(1), put(2), get(2), get(1)), false},
		"present after its removal":    {inTurn(put(1), remove, exists), false},
		"removed twice":                {inTurn(put(1), remove, remove), false},
		"a failed put lands twice":     {inTurn(failedPut, get(9), remove, get(9)), false},
	} {
		if problems := checkLinearizable(c.history); (problems == nil) != c.legal {
			t.Errorf("%s: legal is %v, and the problems are %q", name, c.legal, problems)
		}
	}
}

func TestAPinnedValueMayGoOnlyWithItsHolder(t *testing.T) {
	pin, miss := record{Op: opPin, Outcome: succeeded}, record{Op: opGet, Outcome: absent}
	on := func(replicas ...[]string) record { return record{Op: opStat, Outcome: succeeded, Holders: replicas} }
	for name, c := range map[string]struct {
		history []record
		lost    bool
	}{
		"all holders stayed":      {inTurn(pin, miss), true},
		"its holder stayed":       {inTurn(pin, on([]string{"stays"}), miss), true},
		"one replica stayed":      {inTurn(pin, on([]string{"goes"}, []string{"stays"}), miss), true},
		"its holder went":         {inTurn(pin, on([]string{"goes"}), miss), false},
		"a part of it went":       {inTurn(pin, on([]string{"stays", "goes"}), miss), false},
		"it was not acknowledged": {inTurn(record{Op: opPin, Outcome: unfinished}, miss), false},
	} {
		report := checkPins(append(c.history,
			record{Op: opSteady, Key: "stays", Call: 1, Return: 99},
			record{Op: opSteady, Key: "goes", Call: 1, Return: 27}, record{Op: opSteady, Key: "goes", Call: 29, Return: 99}))
		if (report.lost != nil) != c.lost {
			t.Errorf("%s: lost is %v, and the report is %+v", name, c.lost, report)
		}
	}
}
