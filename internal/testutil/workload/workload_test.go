package workload

import (
	"errors"
	"slices"
	"testing"

	"github.com/mooncake/mooncake/internal/sys"
)

// inTurn makes a history of calls on one key that do not overlap. The i-th begins at 10(i+1).
func inTurn(calls ...Record) []Record {
	for i := range calls {
		calls[i].Key, calls[i].Call, calls[i].Return = "key", sys.Time(10*i+10), sys.Time(10*i+15)
	}
	return calls
}

func TestTheModelTellsRightHistoriesFromWrong(t *testing.T) {
	put := func(v uint64) Record { return Record{Op: Put, Value: v, Outcome: Succeeded} }
	replace := func(v uint64) Record { return Record{Op: Replace, Value: v, Outcome: Succeeded} }
	get := func(v uint64) Record { return Record{Op: Get, Value: v, Outcome: Succeeded} }
	var (
		failedPut    = Record{Op: Put, Value: 9, Outcome: Unfinished}
		miss         = Record{Op: Get, Outcome: Absent}
		unreachable  = Record{Op: Get, Outcome: "unreachable"}
		exists       = Record{Op: Exists, Outcome: Succeeded}
		remove       = Record{Op: Remove, Outcome: Succeeded}
		failedRemove = Record{Op: Remove, Outcome: "no master"}
	)
	for name, c := range map[string]struct {
		history []Record
		legal   bool
	}{
		"evicted":                      {inTurn(put(1), get(1), miss), true},
		"the first put stays":          {inTurn(put(1), put(2), get(1)), true},
		"evicted between puts":         {inTurn(put(1), put(2), get(2)), true},
		"back within reach":            {inTurn(put(1), unreachable, get(1)), true},
		"a failed put lands late":      {inTurn(failedPut, miss, exists, get(9)), true},
		"a failed removal did nothing": {inTurn(put(1), failedRemove, get(1)), true},
		"replaced":                     {inTurn(put(1), replace(2), get(2)), true},
		"read after it was replaced":   {inTurn(put(1), replace(2), get(1)), false},
		"never put":                    {inTurn(put(1), get(2)), false},
		"read before its put":          {inTurn(get(1), put(1)), false},
		"read after its removal":       {inTurn(put(1), remove, get(1)), false},
		"back after a miss":            {inTurn(put(1), miss, get(1)), false},
		"back after its successor":     {inTurn(put(1), put(2), get(2), get(1)), false},
		"present after its removal":    {inTurn(put(1), remove, exists), false},
		"removed twice":                {inTurn(put(1), remove, remove), false},
		"a failed put lands twice":     {inTurn(failedPut, get(9), remove, get(9)), false},
	} {
		if problems := CheckLinearizable(c.history); (problems == nil) != c.legal {
			t.Errorf("%s: legal is %v, and the problems are %q", name, c.legal, problems)
		}
	}
}

func TestAnyChangeToAValueShows(t *testing.T) {
	const size = 1003
	valueOf := func(key string, id uint64) []byte {
		value := make([]byte, size)
		fill(value, key, id)
		return value
	}
	right, scratch := valueOf("key", 7), make([]byte, size)
	if id, err := identify(right, "key", scratch); id != 7 || err != nil {
		t.Fatalf("the right value gave %d, %v", id, err)
	}
	for name, wrong := range map[string][]byte{
		"another key's":   valueOf("other", 7),
		"two puts, mixed": slices.Concat(right[:512], valueOf("key", 8)[512:]),
		"out of order":    slices.Concat(right[:8], right[512:1000], right[8:512], right[1000:]),
		"cut short":       right[:512],
		"last byte":       slices.Concat(right[:size-1], []byte{^right[size-1]}),
		"zeros":           make([]byte, size),
	} {
		if _, err := identify(wrong, "key", scratch); !errors.Is(err, errWrongBytes) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
