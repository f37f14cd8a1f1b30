// Package proctest runs real processes for tests: the project's commands, and
// the test binary itself as a worker.
//
// A process never outlives its test, nor the test binary if that is killed.
// Its test fails if it reports a data race or ends without being told to, and
// a failed test shows the end of each process's log.
//
// The package's TestMain must call Main. Methods that can fail the test must
// be called from the test's own goroutine.
package proctest

import (
	"fmt"
	"os"
	"testing"
	"time"
)

// Patience bounds every wait. It is long because it only has to tell a hang
// from a loaded machine.
const Patience = 2 * time.Minute

// Main runs the tests, or one of the workers if StartWorker started this
// process. It does not return.
func Main(m *testing.M, workers map[string]WorkerFunc) {
	var err error
	code := 0
	if name, isWorker := os.LookupEnv(workerVariable); isWorker {
		err = runWorker(workers, name)
	} else if binaries.dir, err = os.MkdirTemp("", "proctest-"); err == nil {
		code = m.Run()
		err = os.RemoveAll(binaries.dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "proctest:", err)
		code = 1
	}
	os.Exit(code)
}

// Eventually polls until check returns nil, and fails the test with its last
// error if Patience runs out first.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(20 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("not within %v: %s: %v", Patience, what, err)
		}
	}
}
