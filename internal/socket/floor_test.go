package socket

import (
	"errors"
	"net"
	"testing"
	"time"
)

func TestAnExchangeMustKeepAboveItsFloor(t *testing.T) {
	const floor, size, steps = 64 << 10, 2 << 20, 10
	for name, c := range map[string]struct {
		burst, rate int // bytes at once, and then each second
		want        error
		within      time.Duration
	}{
		"above":             {0, 2 * floor, nil, size / floor * time.Second},
		"below":             {0, floor / 2, ErrStalled, 3 * time.Second},
		"below after burst": {size / 2, floor / 2, ErrStalled, 3 * time.Second},
		"silent":            {0, 0, ErrStalled, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onStreams(t, func(t *testing.T, conn *Conn, other net.Conn) {
				go func() {
					for _, err := other.Write(make([]byte, c.burst)); err == nil && t.Context().Err() == nil; {
						time.Sleep(time.Second / steps)
						_, err = other.Write(make([]byte, c.rate/steps))
					}
				}()
				began := time.Now()
				conn.SetStallTimeout(time.Second)
				conn.SetFloor(&Floor{Bytes: floor})
				if err := conn.ReadFull(t.Context(), make([]byte, size)); !errors.Is(err, c.want) || time.Since(began) > c.within {
					t.Fatalf("got %v after %v; want %v within %v", err, time.Since(began), c.want, c.within)
				}
			})
		})
	}
}

func TestOtherConnectionsExcuseAStarvedOneForAWhile(t *testing.T) {
	onStreams(t, func(t *testing.T, conn *Conn, _ net.Conn) {
		floor, began := &Floor{Bytes: 1}, time.Now()
		go func() {
			for ; t.Context().Err() == nil; time.Sleep(time.Second / 10) {
				floor.moved.Add(1)
			}
		}()
		conn.SetStallTimeout(time.Second)
		conn.SetFloor(floor)
		err := conn.ReadFull(t.Context(), make([]byte, 1))
		if took := time.Since(began); !errors.Is(err, ErrStalled) || took < 3*time.Second || took > 4*time.Second {
			t.Fatalf("got %v after %v; want a stall after 3 to 4 s", err, took)
		}
	})
}

func TestATrickleOnARealSocketIsAStall(t *testing.T) {
	c, other := pair(t)
	c.SetStallTimeout(200 * time.Millisecond)
	c.SetFloor(&Floor{Bytes: 64 << 10})
	go func() {
		for err := error(nil); err == nil; time.Sleep(time.Millisecond) {
			_, err = other.Write([]byte{1})
		}
	}()
	if err := c.ReadFull(t.Context(), make([]byte, 8<<10)); !errors.Is(err, ErrStalled) {
		t.Fatalf("got %v; want a stall", err)
	}
}
