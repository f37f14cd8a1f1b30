package socket

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/security"
)

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestEachProtocolLeadsToItsHandler(t *testing.T) {
	say := func(word string) func(net.Conn) {
		return func(conn net.Conn) {
			_, _ = io.WriteString(conn, word)
			_ = conn.Close()
		}
	}
	listener := listen(t)
	defer Serve(listener, Handlers{ProtoLane: say("lane"), ProtoRaft: say("raft")}, security.Config{}, slog.New(slog.DiscardHandler)).Close()
	for d, want := range map[Protocol]string{ProtoLane: "lane", ProtoRaft: "raft"} {
		conn, err := Dial(t.Context(), listener.Addr().String(), d, security.Config{})
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(conn); string(got) != want {
			t.Errorf("protocol %d said %q", d, got)
		}
		_ = conn.Close()
	}
	if _, err := Dial(t.Context(), listener.Addr().String(), ProtoTCP, security.Config{}); !errors.Is(err, ErrIncompatible) {
		t.Errorf("a notServed protocol gave %v", err)
	}
}

type exchange struct {
	io.Reader
	io.Writer
}

func TestStrangersAreRefusedWithTheReason(t *testing.T) {
	for frame, want := range map[string]string{
		"MNCK\x09\x00\x01": "wire version 9 and this build speaks 1",
		"HTTP/1.1 400":     "another program",
	} {
		_, served := answer(exchange{strings.NewReader(frame), io.Discard}, 0, func(Protocol) verdict { return served })
		for _, err := range []error{served, greet(exchange{strings.NewReader(frame), io.Discard}, ProtoLane, 0)} {
			if !errors.Is(err, ErrIncompatible) || !strings.Contains(err.Error(), want) {
				t.Errorf("%q gave %v", frame, err)
			}
		}
	}
}

func TestDialGivesUpOnASilentListener(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := Dial(ctx, listen(t).Addr().String(), ProtoLane, security.Config{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}
