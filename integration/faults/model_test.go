package faults

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"

	"github.com/mooncake/mooncake/internal/proctest"
)

// possible is what a key may hold. It may always hold nothing, since eviction
// needs no call; so a failed removal changes nothing here either.
type possible struct {
	// stored has the values of which one may be there. A put that succeeds adds to
	// them, as it may have found the key taken or empty.
	stored []uint64
	// pending has those of failed puts, each of which may yet take effect, once.
	// As calls that never return they would make the search exponential.
	pending []uint64
}

// neverRead stands for all the values that no get returned, which keeps the states few.
const neverRead = 0

func with(set []uint64, values ...uint64) []uint64 {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(set, values))))
}

func (p possible) step(r record) (legal bool, next possible) {
	switch occupied := len(p.stored)+len(p.pending) > 0; {
	case r.isPut() && r.Outcome == succeeded:
		return true, possible{with(p.stored, r.Value), p.pending}
	case r.isPut():
		return true, possible{p.stored, with(p.pending, r.Value)}
	case r.Outcome == absent:
		return true, possible{nil, p.pending}
	case r.Op == opGet:
		return slices.Contains(p.stored, r.Value) || slices.Contains(p.pending, r.Value),
			possible{[]uint64{r.Value}, slices.DeleteFunc(slices.Clone(p.pending), func(v uint64) bool { return v == r.Value })}
	case r.Op == opRemove && r.Outcome == succeeded:
		return occupied, possible{nil, p.pending}
	default: // The call saw that there is a value.
		return occupied, p
	}
}

var model = porcupine.Model{
	Init: func() any { return possible{} },
	Step: func(state, input, _ any) (bool, any) { return state.(possible).step(input.(record)) },
	Equal: func(a, b any) bool {
		p, q := a.(possible), b.(possible)
		return slices.Equal(p.stored, q.stored) && slices.Equal(p.pending, q.pending)
	},
}

// byKey returns each key's calls in the order of their starts.
func byKey(history []record) map[string][]record {
	keys := map[string][]record{}
	for _, r := range history {
		if r.Op != opSteady {
			keys[r.Key] = append(keys[r.Key], r)
		}
	}
	for _, calls := range keys {
		slices.SortFunc(calls, func(a, b record) int { return cmp.Compare(a.Call, b.Call) })
	}
	return keys
}

func checkLinearizable(history []record) (problems []string) {
	for key, calls := range byKey(history) {
		ops := operations(calls)
		if result := porcupine.CheckOperationsTimeout(model, ops, proctest.Patience); result != porcupine.Ok {
			problems = append(problems, fmt.Sprintf("the history of %s is not linearizable (%s); around the first call that does not fit:\n%s",
				key, result, aroundImpasse(ops)))
		}
	}
	return problems
}

// operations leaves out the calls that say nothing about the key.
func operations(calls []record) (ops []porcupine.Operation) {
	read := map[uint64]bool{}
	for _, r := range calls {
		if r.Op == opGet && r.Outcome == succeeded {
			read[r.Value] = true
		}
	}
	for _, r := range calls {
		if r.isPut() && !read[r.Value] {
			r.Value = neverRead
		}
		switch {
		case r.Outcome == succeeded || r.Outcome == absent || r.Outcome == leased:
			ops = append(ops, porcupine.Operation{Input: r, Call: int64(r.Call), Return: int64(r.Return)})
		case r.isPut():
			ops = append(ops, porcupine.Operation{Input: r, Call: int64(r.Call), Return: int64(r.Call)})
		}
	}
	return ops
}

func aroundImpasse(ops []porcupine.Operation) string {
	_, info := porcupine.CheckOperationsVerbose(model, ops, proctest.Patience)
	fitted := 0
	for _, order := range info.PartialLinearizations()[0] {
		fitted = max(fitted, len(order))
	}
	var text strings.Builder
	for _, o := range ops[max(0, fitted-20):min(len(ops), fitted+10)] {
		fmt.Fprintln(&text, o.Input)
	}
	return text.String()
}
