package gpu

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/gpu/driver"
)

// recorder copies nothing. It notes each call as a word, such as "start:1" for the first stream, and fails the one at failAt.
type recorder struct {
	driver.Device
	byKernel        bool
	failAt, streams int
	calls           []string
}

func (*recorder) Name() string { return "a recorder" }

func (r *recorder) note(call string, stream int) error {
	if r.calls = append(r.calls, fmt.Sprint(call, ":", stream)); len(r.calls) == r.failAt {
		return errors.New("failed")
	}
	return nil
}

func (r *recorder) NewStream() (driver.Stream, error) {
	r.streams++
	return recordedStream{r, r.streams}, r.note("new", r.streams)
}

type recordedStream struct {
	*recorder
	number int
}

func (s recordedStream) Start(copies driver.Copies) (queued uintptr, err error) {
	if !s.byKernel {
		queued = copies.Bytes()
	}
	return queued, s.note("start", s.number)
}

func (s recordedStream) Wait() error { return s.note("wait", s.number) }

func copyTurns(d *Device, to Direction, n int) error {
	memory := make([]byte, 1<<20)
	return d.Copy(to, memory, n*turnBytes/len(memory), func(int) (uint64, []byte) { return 0, memory }, nil)
}

func TestALargeBatchLetsEachStreamRunDryWhileTheOtherWorks(t *testing.T) {
	for _, c := range []struct {
		byKernel bool
		batches  []int // in turns
		want     string
	}{
		{false, []int{1, 1}, "new:1 start:1 wait:1 start:1 wait:1"},
		{false, []int{4}, "new:1 start:1 new:2 start:2 wait:1 start:1 wait:2 start:2 wait:1 wait:2"},
		{false, []int{2, 1, 2}, "new:1 start:1 new:2 start:2 wait:1 wait:2 start:2 wait:2 start:2 start:1 wait:2 wait:1"},
		{true, []int{3}, "new:1 start:1 start:1 start:1 wait:1"},
	} {
		for _, to := range []Direction{ToDevice, ToHost} {
			r := &recorder{byKernel: c.byKernel}
			d := newDevice(r)
			for _, n := range c.batches {
				if err := copyTurns(d, to, n); err != nil {
					t.Fatal(err)
				}
			}
			if got := strings.Join(r.calls, " "); got != c.want {
				t.Errorf("%+v: got %s", c, got)
			}
		}
	}
}

func TestABatchWaitsForBothStreamsWhicheverCallFails(t *testing.T) {
	const calls = 10
	for failAt := 1; failAt <= calls; failAt++ {
		r := &recorder{failAt: failAt}
		d := newDevice(r)
		for _, want := range []error{ErrCopy, nil} {
			err, busy := copyTurns(d, ToHost, 4), map[string]bool{}
			for _, word := range r.calls {
				call, stream, _ := strings.Cut(word, ":")
				if busy[stream] = true; call != "start" {
					delete(busy, stream)
				}
			}
			if !errors.Is(err, want) || len(busy) > 0 {
				t.Fatalf("call %d of %v failed: got %v, not %v, with streams %v busy", failAt, r.calls, err, want, busy)
			}
		}
	}
}
