package segment

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestARangeOfAFileIsMountedOnceAtATime(t *testing.T) {
	name := filepath.Join(t.TempDir(), "pool")
	if err := os.WriteFile(name, make([]byte, 3*MinSize), 0o600); err != nil {
		t.Fatal(err)
	}
	for round := range byte(2) {
		first, err := New(MinSize, Options{File: name, Offset: MinSize})
		if err != nil || first.Bytes()[0] != round {
			t.Fatalf("round %d: %v, or the contents are lost", round, err)
		}
		first.Bytes()[0]++
		for want, opts := range map[string]Options{
			"mounted already":    {File: name, Offset: MinSize / 2},
			"has only":           {File: name, Offset: 5 * MinSize / 2},
			"multiple of":        {File: name, Offset: 1},
			"0 or more":          {File: name, Offset: -MinSize},
			"no such file":       {File: name + "2"},
			"is a directory":     {File: filepath.Dir(name)},
			"not a regular file": {File: os.DevNull},
		} {
			if _, err := New(MinSize, opts); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%+v gave %v; want %q", opts, err, want)
			}
		}
		beside, err := New(MinSize, Options{File: name})
		if err != nil || beside.Close() != nil || first.Close() != nil {
			t.Fatal("cannot mount a range beside another, or close: ", err)
		}
	}
}
