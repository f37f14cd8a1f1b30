package link

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
)

func TestAFrozenHolderIsNotAskedAgainToSettle(t *testing.T) {
	// As for a frozen holder, the kernel takes the connections and nobody greets.
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer frozen.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dialer := &Dialer{Addr: frozen.Addr().String(), Stall: 50 * time.Millisecond}
	if err := dialer.SettleWithin(ctx, time.Hour); !errors.Is(err, socket.ErrStalled) {
		t.Fatalf("got %v", err)
	}
}
