package wire

import (
	"runtime"
	"slices"
	"strconv"
	"testing"
)

func TestAPatternIsCompiledOnceForAllSteps(t *testing.T) {
	first, _ := CompilePattern("^a+$")
	if again, err := CompilePattern("^a+$"); err != nil || again != first {
		t.Errorf("it was compiled again, or gave %v", err)
	}
	if other, err := CompilePattern("^b+$"); err != nil || !other.MatchString("bb") {
		t.Errorf("another pattern gave %v, %v", other, err)
	}
}

func TestFilterKeepsTheMatchesInOrder(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	pattern, _ := CompilePattern("7$")
	for _, n := range []int{0, 8, 1003} {
		var got, want []string
		for i := 7; i < n; i += 10 {
			want = append(want, strconv.Itoa(i))
		}
		for _, key := range pattern.Filter(NewKeys(n, strconv.Itoa)).All() {
			got = append(got, string(key))
		}
		if !slices.Equal(got, want) {
			t.Errorf("of %d keys it kept %v", n, got)
		}
	}
}
