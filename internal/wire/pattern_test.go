package wire

import "testing"

func TestAPatternIsCompiledOnceForAllSteps(t *testing.T) {
	first, _ := CompilePattern("^a+$")
	if again, err := CompilePattern("^a+$"); err != nil || again != first {
		t.Errorf("it was compiled again, or gave %v", err)
	}
	if other, err := CompilePattern("^b+$"); err != nil || !other.MatchString("bb") {
		t.Errorf("another pattern gave %v, %v", other, err)
	}
}
