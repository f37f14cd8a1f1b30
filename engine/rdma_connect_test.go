//go:build rdma

package engine_test

// In these tests ibv_modify_qp blocks for a second, since the kernel does not know the peer's MAC address.

import (
	"bytes"
	"testing"
	"time"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/guesttest"
)

// preferring uses RDMA over the given devices, and TCP when that fails.
func preferring(devices ...int) engine.Config {
	config := on(devices...)
	config.Force, config.Protocol = "", "rdma"
	return config
}

func TestTheFirstCallWithNoNeighbourKnown(t *testing.T) {
	for name, caller := range map[string]engine.Config{"forced": on(1), "not forced": preferring(1)} {
		t.Run(name, func(t *testing.T) {
			r := newRDMARig(t, on(0), caller, miB)
			r.holder.HideSocket()
			guesttest.ForgetNeighbours(t)
			r.roundTrip(t, 0, 0, 4*kiB)

			guesttest.ForgetNeighbours(t)
			got := make([]byte, 4*kiB)
			must(t, r.as(bob).Read(t.Context(), r.at(0, got)))
			if !bytes.Equal(got, r.local[:4*kiB]) {
				t.Fatal("wrong bytes were read")
			}
		})
	}
}

func TestReconnectingWithNoNeighbourKnown(t *testing.T) {
	r := newRDMARig(t, on(0), on(1), miB)
	other := expose(t, r.holder, miB).ID()
	must(t, r.peer.Write(t.Context(), one(other, 0, r.local[:1])))
	r.holder.Withdraw(other) // This cuts the link.
	guesttest.ForgetNeighbours(t)
	r.roundTrip(t, 0, 0, 4*kiB)
}

func TestManyCallersConnectAtOnceWithNoNeighbourKnown(t *testing.T) {
	holder := newEngine(t, on(0))
	s := expose(t, holder, miB)
	var peers []*engine.Peer
	for i := range 6 {
		peers = append(peers, newEngine(t, on(1+i%3)).Peer(holder.Addr(), alice))
	}
	guesttest.ForgetNeighbours(t)
	results := make(chan error, len(peers))
	for i, peer := range peers {
		go func() { results <- peer.Write(t.Context(), one(s.ID(), uint64(i), []byte("a"))) }()
	}
	for range peers {
		must(t, <-results)
	}
	if !allAre('a', s.Bytes()[:len(peers)]) {
		t.Fatal("a write is missing")
	}
}

func TestTheFirstTransferWithNoNeighbourKnown(t *testing.T) {
	near, far := openTransfers(t, engine.TransferConfig{Engine: on(1)}), openTransfers(t, engine.TransferConfig{Engine: on(0)})
	memory := make([]byte, 4*kiB)
	must(t, far.Register(memory))
	guesttest.ForgetNeighbours(t)
	must(t, near.Write(t.Context(), far.Name(), to(memory, filled('a', len(memory)))))
	if !allAre('a', memory) {
		t.Fatal("wrong bytes were written")
	}
}

func TestAPortThatGetsNoARPAnswerHoldsUpNoOther(t *testing.T) {
	r := newRDMARig(t, on(0, 2), on(1), miB)
	guesttest.Impair(t, 2, "loss 100%")
	guesttest.ForgetNeighbours(t)
	// The dead pair is tried again and again meanwhile, and each new region takes a request on the link.
	for start := time.Now(); time.Since(start) < 4*time.Second; time.Sleep(200 * time.Millisecond) {
		r.segment = expose(t, r.holder, miB)
		r.roundTrip(t, 0, 0, 4*kiB)
	}
}

func TestTCPStandsInWhileNoARPAnswerComes(t *testing.T) {
	r := newRDMARig(t, on(0), preferring(1), miB)
	r.holder.HideSocket()
	mend := guesttest.Impair(t, 0, "loss 100%")
	guesttest.ForgetNeighbours(t)
	r.roundTrip(t, 0, 0, 4*kiB)
	if r.caller.Stats().RDMAFallbacks == 0 {
		t.Fatal("no fallback was counted")
	}
	mend()
	eventually(t, "RDMA is used", func() bool {
		must(t, r.peer.Write(t.Context(), r.at(0, r.local[:1])))
		return r.peer.LastPath() == engine.PathRDMA
	})
}
