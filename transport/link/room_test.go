package link

import (
	"slices"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/segment"
)

func TestAFullTableStopsItsIdleLinks(t *testing.T) {
	s, err := segment.New(segment.MinSize, segment.Options{})
	must(t, err)
	defer s.Close()
	testutil.InVirtualTime(t, func(t *testing.T) {
		table := NewTable()
		table.room.limit = 4
		must(t, table.Expose(s))
		var links []*Link
		defer func() {
			for _, l := range links {
				l.Leave()
			}
			table.Close()
		}()
		// admitBusy adds a link that is in mid-transfer.
		admitBusy := func() *Link {
			l, err := table.Admit(writer, Served)
			must(t, err)
			_, err = l.Pin(s.ID())
			must(t, err)
			links = append(links, l)
			return l
		}
		wantStopped := func(why string, want ...int) {
			t.Helper()
			var stopped []int
			for i, l := range links {
				if l.Context().Err() != nil {
					stopped = append(stopped, i)
				}
			}
			if !slices.Equal(stopped, want) {
				t.Fatalf("%s, but the links %v are stopped; want %v", why, stopped, want)
			}
		}

		admitBusy()
		admitBusy().OneSided()
		usedAgain := admitBusy()
		admitBusy().Unpin()
		time.Sleep(grace)
		mapped, err := table.Admit(writer, Mapped)
		must(t, err)
		defer mapped.Leave()
		wantStopped("a mapping takes no connection")

		admitBusy()
		wantStopped("one link is idle", 3)
		usedAgain.Unpin()
		time.Sleep(betweenFrames)
		admitBusy()
		wantStopped("another link is idle", 2, 3)
		admitBusy()
		wantStopped("only a one-sided link may be idle", 1, 2, 3)

		unused, err := table.Admit(writer, Served)
		must(t, err)
		links = append(links, unused)
		time.Sleep(grace / 2)
		wantStopped("all are busy or new", 1, 2, 3)
		time.Sleep(grace)
		wantStopped("the new link has had its time", 1, 2, 3, 7)

		links[5].Unpin()
		admitBusy().Unpin()
		admitBusy()
		wantStopped("two links may be between frames", 1, 2, 3, 7)
		time.Sleep(betweenFrames + shedPause)
		wantStopped("links that were used are not new", 1, 2, 3, 5, 7, 8)
	})
}

func TestATableFullOfOneSidedLinksMakesRoomForSeveral(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		const spare = 4
		table := NewTable()
		defer table.Close()
		table.room.limit = spare * spareShare
		for range table.room.limit + 1 {
			l, err := table.Admit(writer, Served)
			must(t, err)
			defer l.Leave()
			l.OneSided()
			time.Sleep(grace)
		}
		if free := table.room.limit - table.room.taken; free != spare {
			t.Fatalf("%d links can be admitted without a search; want %d", free, spare)
		}
	})
}
