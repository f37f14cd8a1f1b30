package doctor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/transport"
)

// fill gives b a new pattern in which no two words are alike, so that bytes that
// are stale, missing or in the wrong place all show.
func fill(b []byte) {
	const odd = 0x9e3779b97f4a7c15
	word := transport.NewID()
	for ; len(b) >= 8; b = b[8:] {
		binary.LittleEndian.PutUint64(b, word)
		word += odd
	}
	copy(b, binary.LittleEndian.AppendUint64(nil, word))
}

var errWrongBytes = errors.New("WRONG BYTES")

// compare checks every byte. The two have the same length.
func compare(what string, got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	first, wrong := -1, 0
	for i := range want {
		if got[i] != want[i] {
			if wrong++; first < 0 {
				first = i
			}
		}
	}
	return fmt.Errorf("%w %s: %d of %d differ, the first at offset %d", errWrongBytes, what, wrong, len(want), first)
}

// rates holds the best of each direction, in bytes a second. The first pass pays for connections and page faults.
type rates struct{ write, read int64 }

func timed(best *int64, bytes int, move func() error) error {
	start := time.Now()
	err := move()
	*best = max(*best, int64(float64(bytes)/max(time.Since(start), time.Nanosecond).Seconds()))
	return err
}

var pathCures = map[engine.Path]string{
	engine.PathOwn:          "check this host's free memory, and the kernel's log",
	engine.PathSharedMemory: "check this host's free memory, and the kernel's log",
	engine.PathTCP:          "check that no firewall drops the holder's port, and that both ends and the switches have one MTU",
	engine.PathRDMA: "raise ulimit -l, try the path with ib_write_bw, and check that both ends and the switches have one MTU; " +
		"MC_GID_INDEX picks another GID, and --device_names or MC_MS_FILTERS leaves a device out",
}

// moved reports on a pattern's passage.
func (t topic) moved(what string, r rates, err error) {
	rate := func(bytes int64) string { return fmt.Sprintf("%.3g GB/s", float64(bytes)/1e9) }
	switch {
	case errors.Is(err, errWrongBytes):
		t.fail("do not use this path: set MC_FORCE_TCP=1 if TCP passes, and update the drivers and firmware of the NIC and the GPU. "+
			"If every path fails, test the memory. MC_STORE_CHECKSUM=1 turns wrong bytes into misses", "%v", err)
	case err != nil:
		t.fail(pathCures[t.path], "%v", err)
	default:
		speeds := "read " + rate(r.read)
		if r.write > 0 {
			speeds = "write " + rate(r.write) + ", " + speeds
		}
		f := t.finding(OK, "", "%s; %s", speeds, what)
		f.WriteRate, f.ReadRate = r.write, r.read
		t.report(f)
	}
}
