package engine_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/segment"
)

// An engine that starts with this many descriptors keeps up to 4 peers on the network, and 4 mapped. Its port admits
// 64 connections.
const (
	fewDescriptors = 128
	fewPeers       = 4
)

func newTightEngine(t *testing.T, cfg engine.Config) *engine.Engine {
	defer testutil.LimitDescriptors(t, fewDescriptors)()
	return newEngine(t, cfg)
}

// crowd uses so many new handles that all idle older ones are disconnected, and then closes them.
func (r *rig) crowd(t *testing.T) {
	for range 2 * fewPeers {
		peer := r.as(bob)
		defer peer.Close()
		must(t, peer.Read(t.Context(), r.at(0, make([]byte, 1))))
	}
}

func TestAnEngineKeepsFewPeersConnected(t *testing.T) {
	for _, path := range remotePaths {
		t.Run(string(path), func(t *testing.T) {
			warmUp(t)
			r := &rig{holder: newEngine(t, holderConfig), caller: newTightEngine(t, configFor(path, patience))}
			r.segment = expose(t, r.holder, miB)
			// These are counted before the first call, since a call may return while a queue pair is still connecting.
			files, mapped := descriptors(t), mappings(t, os.Getpid())
			peers := make([]*engine.Peer, 3*fewPeers)
			for i := range peers {
				peers[i] = r.as(alice)
			}
			var threads sync.WaitGroup
			for thread := range byte(2 * fewPeers) {
				threads.Go(func() {
					for i := range peers {
						peer, data, got := peers[(i+3*int(thread))%len(peers)], noise(thread+byte(i), kiB), make([]byte, kiB)
						if err := peer.Write(t.Context(), r.at(uint64(thread)*kiB, data)); err != nil {
							t.Error(err)
						} else if err := peer.Read(t.Context(), r.at(uint64(thread)*kiB, got)); err != nil || string(got) != string(data) {
							t.Errorf("wrong bytes, or %v", err)
						}
					}
				})
			}
			threads.Wait()
			r.crowd(t)
			eventually(t, "the other peers are disconnected", func() bool { return descriptors(t) <= files && mappings(t, os.Getpid()) <= mapped })
			for _, peer := range peers {
				if got := peer.LastPath(); got != path {
					t.Fatalf("a disconnected peer has the path %q", got)
				}
			}
		})
	}
}

func TestACallerWithoutDescriptorsDoesNotBlameTheHolder(t *testing.T) {
	r := newRig(t, engine.PathTCP, miB)
	restore := testutil.LimitDescriptors(t, 0)
	err := r.as(bob).Read(t.Context(), r.at(0, make([]byte, 1)))
	restore()
	if err == nil || !strings.Contains(err.Error(), "ulimit -n") || strings.Contains(err.Error(), "holder runs") {
		t.Fatalf("got %v", err)
	}
}

func TestADisconnectedPeerRemembersItsFailedWrite(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := newRig(t, engine.PathTCP, miB)
	r.caller = newTightEngine(t, configFor(engine.PathTCP, patience))
	late, result := r.delayWrite(ctx, t)
	cancel()
	wantError(t, <-result, context.Canceled)
	r.crowd(t)
	must(t, r.peer.Settle(t.Context()))
	if got := reuse(r, late); got != "new" {
		t.Fatalf("a settled write overwrote the next object with %q", got)
	}
}

func exposeFile(t *testing.T, e *engine.Engine) *segment.Segment {
	name := filepath.Join(t.TempDir(), "segment")
	must(t, os.WriteFile(name, make([]byte, miB), 0o600))
	s, err := segment.New(miB, segment.Options{File: name})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	must(t, e.Expose(s))
	return s
}

func TestConnectionsDoNotDisplaceAMapping(t *testing.T) {
	r := newRig(t, engine.PathOwn, miB)
	r.caller = newTightEngine(t, engine.Config{})
	must(t, r.as(alice).Write(t.Context(), r.at(0, []byte{1})))

	// A segment over a file is reached over the network.
	far := &rig{holder: r.holder, caller: r.caller, segment: exposeFile(t, r.holder)}
	far.crowd(t)
	if remaining := r.holder.Fence(withoutAlice); len(remaining) != 1 {
		t.Fatal("the mapping has gone")
	}
}

func TestAHolderGoesOnServingPastItsLimitOfConnections(t *testing.T) {
	for _, path := range remotePaths {
		t.Run(string(path), func(t *testing.T) {
			r := &rig{holder: newTightEngine(t, holderConfig), caller: newEngine(t, configFor(path, patience))}
			r.segment = expose(t, r.holder, miB)
			var peers []*engine.Peer
			for range fewDescriptors/2 + 8 {
				peer := r.as(alice)
				peers = append(peers, peer)
				must(t, peer.Write(t.Context(), r.at(0, []byte{1})))
			}
			for _, peer := range peers[:8] {
				must(t, peer.Write(t.Context(), r.at(0, []byte{2})))
			}
		})
	}
}
