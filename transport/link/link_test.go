package link

import (
	"log/slog"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/security"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var (
	writer   = transport.Writer{Cluster: 1, Session: 1}
	revoking = transport.Roster{Cluster: 1, Version: 1, Next: 2}
)

// A handler that was told to stop may be in the middle of a copy.
func TestStoppingALinkWaitsForItsHandler(t *testing.T) {
	s, err := segment.New(segment.MinSize, segment.Options{})
	must(t, err)
	defer s.Close()
	for name, stop := range map[string]func(*Table, *Link){
		"Cut":      func(table *Table, l *Link) { table.Cut([]uint64{l.ID + 1, l.ID}) },
		"Fence":    func(table *Table, _ *Link) { table.Fence(revoking) },
		"Withdraw": func(table *Table, _ *Link) { table.Withdraw(s.ID()) },
		"Close":    func(table *Table, _ *Link) { table.Close() },
	} {
		testutil.InVirtualTime(t, func(t *testing.T) {
			table := NewTable()
			defer table.Close()
			must(t, table.Expose(s))
			l, err := table.Admit(writer, Served)
			must(t, err)
			_, err = l.Pin(s.ID())
			must(t, err)
			returned := make(chan struct{}, 2)
			for range cap(returned) {
				go func() {
					stop(table, l)
					returned <- struct{}{}
				}()
			}
			synctest.Wait()
			if l.Context().Err() == nil || len(returned) > 0 {
				t.Errorf("%s did not stop the link, or did not wait for it", name)
			}
			l.Leave()
			<-returned
			<-returned
		})
	}
}

func TestAMappedLinkRemainsUntilItLeaves(t *testing.T) {
	table := NewTable()
	var links []*Link
	for range 2 {
		l, err := table.Admit(writer, Mapped)
		must(t, err)
		links = append(links, l)
	}
	for _, l := range links {
		if remaining := table.Fence(revoking); !slices.Equal(remaining, []uint64{1}) || l.Context().Err() == nil {
			t.Fatalf("sessions %v remain", remaining)
		}
		l.Leave()
	}
	if remaining := table.Fence(revoking); len(remaining) != 0 {
		t.Fatalf("sessions %v remain", remaining)
	}
}

func TestRostersAreBounded(t *testing.T) {
	table := NewTable()
	for cluster := range uint64(3 * maxRosters) {
		table.Fence(transport.Roster{Cluster: cluster})
	}
	if len(table.rosters) != maxRosters {
		t.Fatalf("%d rosters are kept", len(table.rosters))
	}
}

func TestAbandonedLinksAreBoundedAndNeverForgotten(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	table, broken := NewTable(), make(chan bool, 1)
	defer socket.Serve(listener, socket.Handlers{socket.ProtoPeer: func(conn net.Conn) {
		if <-broken {
			_ = conn.Close()
			return
		}
		table.Answer(conn, Identity{})
	}}, security.Config{}, slog.Default()).Close()

	d := &Dialer{Addr: listener.Addr().String(), Stall: time.Minute}
	for id := range uint64(maxUnsettled) {
		must(t, d.MakeRoom(t.Context()))
		d.Abandon(id)
	}
	broken <- true
	if d.MakeRoom(t.Context()) == nil || len(d.unsettled) != maxUnsettled {
		t.Fatalf("writes go on without the holder's word; %d links are unsettled", len(d.unsettled))
	}
	broken <- false
	if err := d.MakeRoom(t.Context()); err != nil || len(d.unsettled) != 0 {
		t.Fatalf("%d links are unsettled: %v", len(d.unsettled), err)
	}
}
