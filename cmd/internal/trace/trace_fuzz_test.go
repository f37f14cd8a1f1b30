package trace

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

// FuzzTrace holds that a trace is refused, or has figures that fit its requests and reads back the same from their numbers.
func FuzzTrace(f *testing.F) {
	for _, text := range []string{
		"", example, "\ufeff" + example + "\r\n\n" + `{"time": 1, "hash_ids": ["0", 1, "a\"", -7, 2]}` + "\n" + `{"hash_ids": []}`,
		`{"hash_ids": [1e3]}`, `{"hash_ids": [null, [1]]}`, `{"hash_ids": [18446744073709551616, 0, 0]}`, "\xff\xfe{\x00}\x00",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Read(strings.NewReader(text))
		if err != nil {
			if got != nil {
				t.Fatalf("got %+v with %v", got, err)
			}
			return
		}
		want, written := &Trace{Requests: got.Requests}, new(bytes.Buffer)
		for _, request := range got.Requests {
			known, leading := uint64(want.Distinct), true
			for _, block := range request {
				if block > uint64(want.Distinct) {
					t.Fatalf("block %d appears before block %d in %v", block, want.Distinct, got.Requests)
				}
				want.Blocks, want.Distinct = want.Blocks+1, max(want.Distinct, int(block)+1)
				if leading = leading && block < known; leading {
					want.Reusable++
				}
			}
			if err := json.NewEncoder(written).Encode(map[string][]uint64{"hash_ids": request}); err != nil {
				t.Fatal(err)
			}
		}
		if again, err := Read(written); err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(again, want) {
			t.Fatalf("got %+v, and from its numbers %+v, %v; want %+v", got, again, err, want)
		}
	})
}
