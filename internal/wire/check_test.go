package wire

import (
	"strings"
	"testing"
)

func TestCheckRefusesMalformedRequests(t *testing.T) {
	one := NewKeys(1, func(int) string { return "k" })
	for want, request := range map[string]*Request{
		"a key has 0 bytes":     {Lookup: &Lookup{Keys: &Keys{Lengths: []uint32{0}}}},
		"do not match":          {Lookup: &Lookup{Keys: &Keys{Lengths: []uint32{2}, Data: []byte("k")}}},
		"4097 keys":             {Lookup: &Lookup{Keys: NewKeys(MaxKeys+1, func(int) string { return "k" })}},
		"9 lanes":               {Change: &Change{Lane: MaxLanes}},
		"of a commit differ":    {Change: &Change{Commit: &Commit{Keys: one, Counts: []uint32{2}, Reservations: []uint64{1}}}},
		"with 0 replicas":       {Change: &Change{Commit: &Commit{Keys: one, Counts: []uint32{0}}}},
		"of a reservation":      {Change: &Change{Reserve: &Reserve{Keys: one}}},
		"a value must have":     {Change: &Change{Reserve: &Reserve{Sizes: []uint64{1 << 63}}}},
		"17 replicas":           {Change: &Change{Reserve: &Reserve{Sizes: []uint64{1}, Replicas: 17}}},
		"a key has 65536 bytes": {Change: &Change{Remove: &Remove{Keys: &Keys{Lengths: []uint32{65536}}}}},
	} {
		if err := request.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestARequestIsOfOneKind(t *testing.T) {
	for _, r := range []*Request{{List: &List{}}, {DiskPoll: &DiskPoll{}}} {
		if err := r.Check(); err != nil {
			t.Fatal(err)
		}
		if r.Change = (&Change{}); r.Check() == nil {
			t.Errorf("%v passes", r)
		}
	}
}
