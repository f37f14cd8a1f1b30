package state

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/replicated"
)

func TestAReleasedClientSeesASegmentLeaveBeforeItComesBack(t *testing.T) {
	r := newRig(t)
	r.keepSegments()
	client, has := r.open(""), uint64(0)
	hear := func() (addresses string) {
		reply, err := r.lead().Heartbeat(&wire.HeartbeatRequest{Session: client.Session, Topology: has}, r.now)
		r.must(err)
		for _, seg := range reply.Topology.GetSegments() {
			has, addresses = reply.Topology.Version, addresses+seg.Address
		}
		return addresses
	}
	r.mount(r.open(""), "a", "", 64)
	region, err := r.mountKept(r.open(""), "b", 64, 0)
	r.must(err)
	before := hear()
	// It would take a segment that is left out for gone, and stop waiting for its writes to that holder to end.
	r.mount(r.open(""), "x", "", 64)
	r.mount(r.open(""), "y", "", 64)
	r.restoreLeader()
	restored := hear()
	_, err = r.mountKept(r.open(""), "c", 64, region)
	r.must(err)
	if got := [...]string{before, restored, hear(), hear(), hear()}; got != [...]string{"ab", "abxy", "axy", "acxy", ""} {
		t.Fatalf("it is told of %q", got)
	}
}

func TestNoSegmentIsKeptUnderAnEarlierFormat(t *testing.T) {
	r := newRig(t)
	if _, err := r.mountKept(r.open(""), "a", 64, 0); !errors.Is(err, ErrInvalid) || r.lead().FindKept(nil).CanKeep {
		t.Fatalf("got %v", err)
	}
}

func (r *rig) keepSegments() {
	r.must(r.propose(func(p *Plan) error { return p.AdvanceFormat(replicated.KeptFormat) }))
}

func (r *rig) mountKept(m *actor, name string, size, resumes uint64) (region uint64, err error) {
	r.nonce++
	request := &wire.MountRequest{Session: m.Session, Segment: &wire.Segment{Region: r.nonce, Size: size, Address: name}, Kept: true, Resumes: resumes}
	return r.nonce, r.propose(func(p *Plan) error { return p.Mount(request) })
}

// These bytes stand for the data folders that users have. If they no longer read the same, the format must be raised.
func TestFormat2ReadsAsItWasWritten(t *testing.T) {
	datadriven.RunTest(t, "testdata/stored/format-2", func(_ *testing.T, d *datadriven.TestData) string {
		lines := strings.Fields(d.Input)
		snapshot, _ := hex.DecodeString(lines[0])
		s, err := Restore(Config{}, bytes.NewReader(snapshot))
		for _, line := range lines[1:] {
			entry, _ := hex.DecodeString(line)
			if err == nil {
				err = s.Apply(entry, 1, 1)
			}
		}
		if err != nil {
			return err.Error()
		}
		var text strings.Builder
		fmt.Fprintf(&text, "lesson: %s\n", s.Lesson())
		for id := range s.Counters().NextSegment {
			if seg := cmp.Or(s.Segment(id), s.Away(id)); seg != nil {
				fmt.Fprintln(&text, id, seg.Address, "free:", seg.Available(), "away:", seg.Holder() == nil, "kept:", s.Kept(seg.Region) == seg)
			}
		}
		return text.String()
	})
}
