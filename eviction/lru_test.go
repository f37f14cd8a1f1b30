package eviction

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/mooncake/mooncake/internal/proptest"
)

func TestLRUMatchesAList(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		policy, known := NewLRU(), map[ID]bool{}
		var line []ID
		without := func(id ID) []ID { return slices.DeleteFunc(line, func(other ID) bool { return other == id }) }
		for range 200 {
			id := rapid.SampledFrom([]ID{1, 2, 3, 4, 5, 9000}).Draw(t, "id")
			switch action := rapid.IntRange(0, 3).Draw(t, "action"); {
			case !known[id]:
				policy.Add(id)
				known[id], line = true, append(line, id)
			case action == 0:
				policy.Touch(id)
				line = append(without(id), id)
			case action == 1:
				policy.Remove(id)
				known[id], line = false, without(id)
			case action == 2:
				if policy.Return(id); !slices.Contains(line, id) {
					line = slices.Insert(line, 0, id)
				}
			default:
				got, ok := policy.Take()
				if ok != (len(line) > 0) || ok && got != line[0] {
					t.Fatalf("took %d, %v from the line %v", got, ok, line)
				}
				line = without(got)
			}
		}
	})
}
