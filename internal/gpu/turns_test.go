package gpu

import (
	"errors"
	"fmt"
	"maps"
	"slices"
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

// busy lists the streams that were started and not waited for.
func (r *recorder) busy() []string {
	busy := map[string]bool{}
	for _, word := range r.calls {
		call, stream, _ := strings.Cut(word, ":")
		if busy[stream] = true; call != "start" {
			delete(busy, stream)
		}
	}
	return slices.Collect(maps.Keys(busy))
}

// With these sizes of piece, a turn is one part, or two.
const onePart, twoParts = 1 << 20, turnBytes / partCopies / 2

func copyTurns(d *Device, to Direction, n, piece int, wanted func() error) error {
	memory := make([]byte, piece)
	return d.Copy(to, memory, n*turnBytes/piece, func(int) (uint64, []byte) { return 0, memory }, wanted)
}

func TestALargeBatchLetsEachStreamRunDryWhileTheOtherWorks(t *testing.T) {
	for _, c := range []struct {
		byKernel bool
		piece    int
		batches  []int // in turns
		want     string
	}{
		{false, onePart, []int{1, 1}, "new:1 start:1 wait:1 start:1 wait:1"},
		{false, onePart, []int{4}, "new:1 start:1 new:2 start:2 wait:1 start:1 wait:2 start:2 wait:1 wait:2"},
		{false, onePart, []int{2, 1, 2}, "new:1 start:1 new:2 start:2 wait:1 wait:2 start:2 wait:2 start:2 start:1 wait:2 wait:1"},
		{false, twoParts, []int{3}, "new:1 start:1 start:1 new:2 start:2 start:2 wait:1 start:1 start:1 wait:2 wait:1"},
		{true, onePart, []int{3}, "new:1 start:1 start:1 start:1 wait:1"},
	} {
		for _, to := range []Direction{ToDevice, ToHost} {
			r := &recorder{byKernel: c.byKernel}
			d := newDevice(r)
			for _, n := range c.batches {
				if err := copyTurns(d, to, n, c.piece, nil); err != nil {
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
			if err := copyTurns(d, ToHost, 4, onePart, nil); !errors.Is(err, want) || r.busy() != nil {
				t.Fatalf("call %d of %v failed: got %v, not %v, with streams %v busy", failAt, r.calls, err, want, r.busy())
			}
		}
	}
}

func TestAnUnwantedBatchWaitsForBothStreams(t *testing.T) {
	unwanted := errors.New("unwanted")
	for parts := range 8 {
		r, asked := &recorder{}, 0
		err := copyTurns(newDevice(r), ToDevice, 4, twoParts, func() error {
			if asked++; asked > parts {
				return unwanted
			}
			return nil
		})
		if !errors.Is(err, unwanted) || r.busy() != nil {
			t.Fatalf("after %d parts: got %v and the calls %v", parts, err, r.calls)
		}
	}
}
