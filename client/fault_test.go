package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func through(chunk storetest.Chunk, protocol socket.Protocol) bool {
	return chunk.Greeting[len(chunk.Greeting)-1] == byte(protocol)
}

func fixed(address string) func() string { return func() string { return address } }

// holdLane stops the lanes' next replies, and returns a channel that closes once it has stopped one.
func holdLane(proxy *storetest.Proxy) <-chan struct{} {
	held, first := make(chan struct{}), true
	proxy.Filter(func(chunk storetest.Chunk) storetest.Verdict {
		if !chunk.Reply || !through(chunk, socket.ProtoLane) {
			return storetest.Pass
		}
		if first {
			first = false
			close(held)
		}
		return storetest.Hold
	})
	return held
}

// slowRead starts a read, and stops it between its lookup and its copy until resume is called.
func slowRead(t *testing.T, c *client.Client, key string) (resume func() ([]byte, error)) {
	located, resumed, done := make(chan struct{}, 2), make(chan struct{}), make(chan error)
	var buf []byte
	go func() {
		done <- c.GetBatch(t.Context(), []client.Read{{Key: key, Alloc: func(size int64) ([]byte, error) {
			located <- struct{}{}
			<-resumed
			buf = make([]byte, size)
			return buf, nil
		}}})[0].Err
	}()
	<-located
	return func() ([]byte, error) {
		close(resumed)
		err := <-done
		return buf, err
	}
}

func TestASlowReadGivesRightBytesOrAnError(t *testing.T) {
	c := holder(t, startMaster(t, 10*time.Millisecond), mib)
	want(t, c.Put(t.Context(), "k", value(1, mib)), nil)

	resume := slowRead(t, c, "k")
	time.Sleep(50 * time.Millisecond)
	if got, err := resume(); err != nil || !bytes.Equal(got, value(1, mib)) {
		t.Fatalf("a read that outlasted its lease gave %v", err)
	}

	resume = slowRead(t, c, "k")
	want(t, c.Put(t.Context(), "evicts k", value(2, mib)), nil)
	_, err := resume()
	want(t, err, client.ErrReadExpired)
}

func TestARemovalWhoseReplyIsLostTakesEffectOnce(t *testing.T) {
	master := startMaster(t, 0)
	proxy := storetest.NewProxy(t, fixed(master))
	direct, c := holder(t, master, mib), holder(t, proxy.Addr(), 0)
	want(t, c.Put(t.Context(), "k", value(1, 10)), nil)

	held, removed := holdLane(proxy), make(chan error)
	go func() { removed <- c.Remove(t.Context(), "k", client.RemoveOptions{Force: true}) }()
	<-held
	want(t, direct.Put(t.Context(), "k", value(2, 10)), nil)
	broken := false
	proxy.Filter(func(chunk storetest.Chunk) storetest.Verdict {
		if !broken && chunk.Reply && through(chunk, socket.ProtoLane) {
			broken = true
			return storetest.Break
		}
		return storetest.Pass
	})
	want(t, <-removed, nil)
	wantValue(t, direct, "k", value(2, 10))
}

func TestSpaceGrantedToACancelledPutComesBack(t *testing.T) {
	master := startMaster(t, 0)
	proxy := storetest.NewProxy(t, fixed(master))
	direct, c := holder(t, master, mib), holder(t, proxy.Addr(), 0)
	_, err := c.Exists(t.Context(), "opens a lane")
	want(t, err, nil)

	ctx, cancel := context.WithCancel(t.Context())
	held, put := holdLane(proxy), make(chan error)
	go func() { put <- c.Put(ctx, "k", value(1, mib)) }()
	<-held
	cancel()
	want(t, <-put, context.Canceled)
	proxy.Filter(nil)
	proctest.Eventually(t, "the space is free", func() error { return direct.Put(t.Context(), "k", value(2, mib)) })
}

func TestASteadyPutIsOneRoundTrip(t *testing.T) {
	proxy := storetest.NewProxy(t, fixed(startMaster(t, 0)))
	c := holder(t, proxy.Addr(), 16*mib)
	var requests atomic.Int64
	proxy.Filter(func(chunk storetest.Chunk) storetest.Verdict {
		if !chunk.Reply && through(chunk, socket.ProtoLane) {
			requests.Add(1)
		}
		return storetest.Pass
	})
	const puts = 200
	for i := range puts {
		want(t, c.Put(t.Context(), fmt.Sprint(i), value(i, 4096)), nil)
	}
	if n := requests.Load(); n > puts*5/4 {
		t.Fatalf("%d puts took %d round trips", puts, n)
	}
	// What was stashed goes back, so that a value as large as the pool fits.
	want(t, c.Put(t.Context(), "all", value(0, 16*mib)), nil)
}

// proxiedHolder advertises a proxy's address, and listens on the same port of another loopback address.
func proxiedHolder(t *testing.T, master string, size int64) (*client.Client, *storetest.Proxy) {
	return proxied(t, master, client.Config{SegmentSize: size})
}

func proxied(t *testing.T, master string, config client.Config) (*client.Client, *storetest.Proxy) {
	var target atomic.Pointer[string]
	proxy := storetest.NewProxy(t, func() string { return *target.Load() })
	_, port, _ := net.SplitHostPort(proxy.Addr())
	target.Store(new("127.0.0.9:" + port))
	config.Engine = engine.Config{Host: proxy.Addr(), Bind: "127.0.0.9"}
	return storetest.Client(t, config, master), proxy
}

// holdFromWrite stops all traffic once a large value is on its way, and returns a channel that closes then.
// Smaller chunks prove nothing, since a client also connects in the background.
func holdFromWrite(proxy *storetest.Proxy) <-chan struct{} {
	held, holding := make(chan struct{}), false
	proxy.Filter(func(chunk storetest.Chunk) storetest.Verdict {
		if !holding {
			if chunk.Reply || len(chunk.Data) < 1024 {
				return storetest.Pass
			}
			holding = true
			close(held)
		}
		return storetest.Hold
	})
	return held
}

// The write that the client gave up on is still on its way, and must not land in the next value.
func TestSpaceOfAFailedWriteWaitsForTheHolder(t *testing.T) {
	master := startMaster(t, 0)
	own, proxy := proxiedHolder(t, master, mib)
	c := storetest.Client(t, client.Config{Engine: engine.Config{Force: engine.PathTCP, StallTimeout: time.Second}}, master)
	proctest.Eventually(t, "a connection is open", func() error { return c.Put(t.Context(), "first", value(0, 1)) })

	holdFromWrite(proxy)
	want(t, c.Put(t.Context(), "stuck", value(1, mib)), client.ErrTransfer)
	want(t, own.Put(t.Context(), "next", value(2, mib)), client.ErrNoSpace)

	// Questions get through now, but the old bytes are still held.
	proxy.Filter(func(chunk storetest.Chunk) storetest.Verdict {
		if through(chunk, socket.ProtoTCP) {
			return storetest.Hold
		}
		return storetest.Pass
	})
	proctest.Eventually(t, "the space is free", func() error { return own.Put(t.Context(), "next", value(2, mib)) })
	proxy.Filter(nil)
	proctest.Eventually(t, "the client uses the holder again", func() error {
		_, err := c.Get(t.Context(), "next")
		return err
	})
	wantValue(t, own, "next", value(2, mib))
}

func TestSpaceOfAnUploadWaitsForItsWrites(t *testing.T) {
	master := startMaster(t, 0)
	own, proxy := proxiedHolder(t, master, mib)
	c := storetest.Client(t, client.Config{Engine: engine.Config{Force: engine.PathTCP, StallTimeout: time.Second}}, master)
	proctest.Eventually(t, "a connection is open", func() error { return c.Put(t.Context(), "first", value(0, 1)) })
	uploads, err := startUpload(t, c, "stuck", mib, client.PutOptions{})
	want(t, err, nil)

	inFlight, wrote := holdFromWrite(proxy), make(chan error, 1)
	go func() { wrote <- writeAt(t, c, uploads[0], 0, value(1, mib)) }()
	<-inFlight
	want(t, c.AbortUploads(t.Context(), uploads), nil)
	want(t, <-wrote, client.ErrTransfer)
	want(t, own.Put(t.Context(), "next", value(2, mib)), client.ErrNoSpace)

	proxy.Filter(nil)
	proctest.Eventually(t, "the space is free", func() error { return own.Put(t.Context(), "next", value(2, mib)) })
	wantValue(t, own, "next", value(2, mib))
}

func TestCallsGoRoundAHolderThatDoesNotAnswer(t *testing.T) {
	master := startMaster(t, time.Minute)
	cutOff, proxy := proxiedHolder(t, master, mib)
	holder(t, master, mib)
	there := client.PutOptions{PreferredSegments: []string{cutOff.Name()}}
	want(t, putWith(t, cutOff, "once", value(1, 100), there), nil)
	want(t, putWith(t, cutOff, "twice", value(2, 100), client.PutOptions{Replicas: 2}), nil)

	proxy.Filter(func(storetest.Chunk) storetest.Verdict { return storetest.Break })
	c := storetest.Client(t, client.Config{Engine: forceTCP}, master)
	want(t, putWith(t, c, "elsewhere", value(3, 100), there), nil)
	wantValue(t, c, "twice", value(2, 100))
	_, err := c.Get(t.Context(), "once")
	want(t, err, client.ErrUnreachable)
	if present, err := c.Exists(t.Context(), "once"); err != nil || present[0] {
		t.Fatalf("a key out of reach is reported as %v, %v", present, err)
	}
}

func TestAnExpiredClientRejoinsWithNewMemory(t *testing.T) {
	t.Parallel()
	config := storetest.MasterConfig(t)
	config.ClientTTL = 3 * time.Second
	master := storetest.Master(t, config).Addr()
	proxy := storetest.NewProxy(t, fixed(master))
	c, other := holder(t, proxy.Addr(), mib), holder(t, master, 0)
	want(t, c.Put(t.Context(), "k", value(1, 100)), nil)

	proxy.Filter(func(storetest.Chunk) storetest.Verdict { return storetest.Break })
	proctest.Eventually(t, "the client expires", func() error {
		if routes, err := other.Routes(t.Context()); err != nil || len(routes) > 0 {
			return errors.Join(err, errors.New("its segment is mounted"))
		}
		return nil
	})
	proxy.Filter(nil)
	_, err := c.Get(t.Context(), "k")
	want(t, err, client.ErrNotFound)
	want(t, other.Put(t.Context(), "k", value(2, 100)), nil)
	wantValue(t, c, "k", value(2, 100))
}

func TestAReadThatTricklesOutlastsEveryTimeout(t *testing.T) {
	master := startMaster(t, 10*time.Millisecond)
	own, proxy := proxiedHolder(t, master, 4*mib)
	want(t, own.Put(t.Context(), "k", value(1, 4*mib)), nil)
	c := storetest.Client(t, client.Config{Engine: engine.Config{Force: engine.PathTCP, StallTimeout: 2 * time.Second}}, master)
	// A chunk has 64 KiB at most, so the read takes over three seconds.
	proxy.Filter(func(storetest.Chunk) storetest.Verdict {
		time.Sleep(50 * time.Millisecond)
		return storetest.Pass
	})
	wantValue(t, c, "k", value(1, 4*mib))
}

func TestHeartbeatsGoOnWhileAReleaseWaits(t *testing.T) {
	master := startMaster(t, time.Minute)
	proxy := storetest.NewProxy(t, fixed(master))
	c, other := holder(t, proxy.Addr(), 16*mib), holder(t, master, 0)
	for i := range 3 { // These leave a stash, which goes back once it is idle.
		want(t, c.Put(t.Context(), fmt.Sprint(i), value(i, 100)), nil)
	}
	<-holdLane(proxy)
	defer proxy.Filter(nil)
	// A holder that is silent for two seconds is no longer offered.
	time.Sleep(2500 * time.Millisecond)
	wantValue(t, other, "0", value(0, 100))
}
