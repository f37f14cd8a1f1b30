package testutil

import (
	"runtime"
	"testing"
	"testing/synctest"
)

// raceDetector is set in builds that have it.
var raceDetector bool

// InVirtualTime is synctest.Test, made safe for the race detector. The test must not be a parallel one.
//
// In Go 1.26 all timers of a bubble share one context of the detector (see unlockAndRun in runtime/time.go),
// which crashes if two threads fire timers at once. So the test then gets one processor. The detector
// still finds races, since it looks for missing synchronisation and not for accesses that overlap.
func InVirtualTime(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if raceDetector {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	synctest.Test(t, test)
}
