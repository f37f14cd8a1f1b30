package rdma

import (
	"errors"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/internal/verbs/verbstest"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// slowToPin registers a segment only once pinned is closed.
type slowToPin struct {
	*verbstest.Device
	pinned chan struct{}
}

func (d slowToPin) Register(address, length uint64, remote bool) (verbs.Region, error) {
	if length >= segment.MinSize {
		<-d.pinned
	}
	return d.Device.Register(address, length, remote)
}

func TestASegmentThatWasTakenUpDoesNotWaitForTheNIC(t *testing.T) {
	known := func(ids ...transport.RegionID) (transport.RegionID, error) { return ids[0], nil }
	options := segment.Options{Folder: &segment.Folder{Path: testutil.TmpfsDir(t), Known: known}}
	first, err := segment.New(segment.MinSize, options)
	if err != nil || first.Close() != nil {
		t.Fatal(err)
	}
	s, err := segment.New(segment.MinSize, options)
	if err != nil {
		t.Fatal(err)
	}
	nic := slowToPin{verbstest.NewDevice(gib, 100), make(chan struct{})}
	f := fabricWith(t, Settings{}, nic)
	if err := f.Expose(s); err != nil || f.regionsOf(s.ID()) != nil {
		t.Errorf("got %v, or the regions are there already", err)
	}
	close(nic.pinned)
	proctest.Eventually(t, "it is registered", func() error {
		if f.regionsOf(s.ID()) == nil {
			return errors.New("not yet")
		}
		return nil
	})
	f.Withdraw(s.ID())
	if err := s.Close(); err != nil {
		t.Error(err)
	}
	<-s.Released()
}
