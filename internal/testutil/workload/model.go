package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

// checkLimit bounds the search through one key's history.
const checkLimit = 2 * time.Minute

// possible is what a key may hold. It may always hold nothing, since eviction
// needs no call; so a failed removal changes nothing here either.
type possible struct {
	// stored has the values of which one may be there. A put that succeeds adds to
	// them, as it may have found the key taken or empty.
	stored []uint64
	// pending has those of failed puts, each of which may yet take effect, once.
	// Modelling them as calls that never return would make the search exponential.
	pending []uint64
}

// neverRead stands for all the values that no get returned, which keeps the states few.
const neverRead = 0

func with(set []uint64, values ...uint64) []uint64 {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(set, values))))
}

func (p possible) step(r Record) (legal bool, next possible) {
	switch occupied := len(p.stored)+len(p.pending) > 0; {
	case r.Op == Replace && r.Outcome == Succeeded:
		return true, possible{[]uint64{r.Value}, p.pending}
	case r.IsPut() && r.Outcome == Succeeded:
		return true, possible{with(p.stored, r.Value), p.pending}
	case r.IsPut():
		return true, possible{p.stored, with(p.pending, r.Value)}
	case r.Outcome == Absent:
		return true, possible{nil, p.pending}
	case r.Op == Get:
		return slices.Contains(p.stored, r.Value) || slices.Contains(p.pending, r.Value),
			possible{[]uint64{r.Value}, slices.DeleteFunc(slices.Clone(p.pending), func(v uint64) bool { return v == r.Value })}
	case r.Op == Remove && r.Outcome == Succeeded:
		return occupied, possible{nil, p.pending}
	default: // The call saw that there is a value.
		return occupied, p
	}
}

var model = porcupine.Model{
	Init: func() any { return possible{} },
	Step: func(state, input, _ any) (bool, any) { return state.(possible).step(input.(Record)) },
	Equal: func(a, b any) bool {
		p, q := a.(possible), b.(possible)
		return slices.Equal(p.stored, q.stored) && slices.Equal(p.pending, q.pending)
	},
}

// ByKey returns each key's calls in the order of their starts.
func ByKey(history []Record) map[string][]Record {
	keys := map[string][]Record{}
	for _, r := range history {
		if r.Op != Steady {
			keys[r.Key] = append(keys[r.Key], r)
		}
	}
	for _, calls := range keys {
		slices.SortFunc(calls, func(a, b Record) int { return cmp.Compare(a.Call, b.Call) })
	}
	return keys
}

// WithoutMisses is for a store whose holders come back with their values. A miss then proves nothing, except that of a removal.
func WithoutMisses(history []Record) []Record {
	return slices.DeleteFunc(slices.Clone(history), func(r Record) bool { return r.Outcome == Absent && r.Op != Remove })
}

// CheckLinearizable lists the keys whose calls fit no order.
func CheckLinearizable(history []Record) (problems []string) {
	for key, calls := range ByKey(history) {
		ops := operations(calls)
		if result := porcupine.CheckOperationsTimeout(model, ops, checkLimit); result != porcupine.Ok {
			problems = append(problems, fmt.Sprintf("the history of %s is not linearizable (%s); around the first call that does not fit:\n%s",
				key, result, aroundImpasse(ops)))
		}
	}
	return problems
}

// operations leaves out the calls that say nothing about the key.
func operations(calls []Record) (ops []porcupine.Operation) {
	read := map[uint64]bool{}
	for _, r := range calls {
		if r.Op == Get && r.Outcome == Succeeded {
			read[r.Value] = true
		}
	}
	for _, r := range calls {
		if r.IsPut() && !read[r.Value] {
			r.Value = neverRead
		}
		switch {
		case r.Outcome == Succeeded || r.Outcome == Absent || r.Outcome == Leased:
			ops = append(ops, porcupine.Operation{Input: r, Call: int64(r.Call), Return: int64(r.Return)})
		case r.IsPut():
			ops = append(ops, porcupine.Operation{Input: r, Call: int64(r.Call), Return: int64(r.Call)})
		}
	}
	return ops
}

func aroundImpasse(ops []porcupine.Operation) string {
	_, info := porcupine.CheckOperationsVerbose(model, ops, checkLimit)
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
