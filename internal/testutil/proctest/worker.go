package proctest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"
)

const workerVariable = "PROCTEST_WORKER"

// WorkerFunc answers one request of the test. What it must remember between
// requests, it keeps in its closure or receiver.
type WorkerFunc func(request json.RawMessage) (reply any, err error)

// Handle makes a WorkerFunc of a function whose types go through JSON.
func Handle[Request, Reply any](answer func(Request) (Reply, error)) WorkerFunc {
	return func(encoded json.RawMessage) (any, error) {
		var request Request
		if err := json.Unmarshal(encoded, &request); err != nil {
			return nil, err
		}
		return answer(request)
	}
}

// runWorker serves requests in order. An error ends the process, and so fails the test.
func runWorker(workers map[string]WorkerFunc, name string) error {
	answer := workers[name]
	if answer == nil {
		return fmt.Errorf("no worker is named %q; pass it to proctest.Main", name)
	}
	// Descriptors of their own leave standard output free for printing.
	requests, replies := json.NewDecoder(os.NewFile(3, "requests")), json.NewEncoder(os.NewFile(4, "replies"))
	for {
		var request json.RawMessage
		if err := requests.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		reply, err := answer(request)
		if err != nil {
			return err
		}
		if err := replies.Encode(reply); err != nil {
			return err
		}
	}
}

// Worker is the test binary, running one of the functions given to Main. Send
// and Receive are separate so that a test can set several going at once, or
// freeze one in mid-request.
type Worker struct {
	*Process
	requests, replies *os.File
	decoder           *json.Decoder
	childEnds         []*os.File
}

// StartWorker starts the worker of that name.
func StartWorker(t testing.TB, name string) *Worker {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return StartWorkerAs(t, self, name)
}

// StartWorkerAs is StartWorker with a program that was built elsewhere. That
// reads JSON requests from descriptor 3, and writes its replies to descriptor 4.
func StartWorkerAs(t testing.TB, program, name string, args ...string) *Worker {
	t.Helper()
	w := &Worker{}
	t.Cleanup(w.disconnect) // runs after the kill, or the worker would seem to end by itself
	w.Process = start(t, "worker "+name, func() *exec.Cmd {
		w.connect(t)
		cmd := exec.Command(program, args...)
		cmd.Env, cmd.ExtraFiles = []string{workerVariable + "=" + name}, w.childEnds
		return cmd
	})
	w.closeChildEnds()
	return w
}

// Restart runs an ended worker again. It remembers nothing.
func (w *Worker) Restart() {
	w.t.Helper()
	w.Process.Restart()
	w.closeChildEnds()
}

func (w *Worker) connect(t testing.TB) {
	childIn, requests, inErr := os.Pipe()
	replies, childOut, outErr := os.Pipe()
	if err := errors.Join(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	w.disconnect()
	w.requests, w.replies, w.decoder = requests, replies, json.NewDecoder(replies)
	w.childEnds = []*os.File{childIn, childOut}
}

func (w *Worker) disconnect() {
	_, _ = w.requests.Close(), w.replies.Close() // nil before the first execution, which is harmless
}

// closeChildEnds lets Receive see the worker's death as the end of the pipe.
func (w *Worker) closeChildEnds() {
	for _, end := range w.childEnds {
		_ = end.Close()
	}
}

// Send hands the worker a request.
func (w *Worker) Send(request any) {
	w.t.Helper()
	_ = w.requests.SetWriteDeadline(time.Now().Add(Patience))
	if err := json.NewEncoder(w.requests).Encode(request); err != nil {
		w.t.Fatalf("send to %s: %v", w.name, err)
	}
}

// Receive decodes the reply to the oldest unanswered request. A nil reply discards it.
func (w *Worker) Receive(reply any) {
	w.t.Helper()
	if reply == nil {
		reply = new(any)
	}
	_ = w.replies.SetReadDeadline(time.Now().Add(Patience))
	if err := w.decoder.Decode(reply); err != nil {
		w.t.Fatalf("no reply from %s: %v", w.name, err)
	}
}

// Call is Send, then Receive.
func (w *Worker) Call(request, reply any) {
	w.t.Helper()
	w.Send(request)
	w.Receive(reply)
}
