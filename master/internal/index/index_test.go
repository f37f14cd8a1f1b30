package index

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestIndexMatchesAMap(t *testing.T) {
	x, want, random := New[int](), map[string][]byte{}, rand.New(rand.NewPCG(1, 1))
	for step := range 100_000 {
		key := fmt.Appendf(nil, "key-%d", random.IntN(20_000))
		value := bytes.Repeat([]byte{byte(step)}, random.IntN(60))
		if step%1000 == 0 {
			value = bytes.Repeat([]byte{byte(step)}, random.IntN(2*chunkSize))
		}
		id := x.Find(key, x.Hash(key))
		old, present := want[string(key)]
		if present != (id != None) || present && (!bytes.Equal(x.Value(id), old) || !bytes.Equal(x.Key(id), key)) {
			t.Fatalf("step %d: %s is entry %d, and present is %v", step, key, id, present)
		}
		switch want[string(key)] = value; {
		case !present:
			if id = x.Insert(key, x.Hash(key), value); *x.Extra(id) != 0 {
				t.Fatal("a new entry has an old one's extra")
			}
			*x.Extra(id) = 1
		case step%2 == 0:
			x.SetValue(id, value)
		default:
			x.Delete(id)
			delete(want, string(key))
		}
	}
	inUse := 0
	for id := ID(1); id < x.End(); id++ {
		if x.InUse(id) {
			inUse++
		}
	}
	if x.Len() != len(want) || inUse != len(want) {
		t.Fatalf("Len is %d and %d are in use, want %d", x.Len(), inUse, len(want))
	}
}

func TestChurnReusesMemory(t *testing.T) {
	x := New[struct{}]()
	key := func(i int) []byte { return fmt.Appendf(nil, "%080d", i) }
	for i := range 100_000 {
		x.Insert(key(i), x.Hash(key(i)), make([]byte, 20))
		if old := key(i - 1000); i >= 1000 {
			x.Delete(x.Find(old, x.Hash(old)))
		}
	}
	if x.End() > 1002 || len(x.arena.chunks) > 1 {
		t.Fatalf("1,000 keys take %d entries and %d chunks", x.End(), len(x.arena.chunks))
	}
}
