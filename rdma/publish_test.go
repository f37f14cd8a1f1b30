package rdma

import "testing"

func TestAPublishedBufferIsRegisteredOnceForBothUses(t *testing.T) {
	for _, nic := range []*gpuNIC{{dmaBuf: true}, {peerMemory: true}, {}} {
		f, device := newGPUFabric(t, nic, Settings{MaxRegionSize: mib})
		memory, _ := nic.gpu.Alloc(t, 0, 3*mib)
		before, reachable := nic.RegionsHeld(), nic.dmaBuf || nic.peerMemory
		if err := f.Publish(1, memory, device); err != nil {
			t.Fatal(err)
		}
		forPeers, forUs := f.regionsOf(1), *f.published.Load()
		if reachable != (len(forPeers) == 3) || reachable != forUs.cover(addressOf(memory), 3*mib) || nic.RegionsHeld() != before+len(forPeers) {
			t.Errorf("peers get %v and we get %v, of %d registrations", forPeers, forUs, nic.RegionsHeld()-before)
		}
		if f.Withdraw(1); nic.RegionsHeld() != before || len(*f.published.Load()) > 0 {
			t.Error("a registration outlived its buffer")
		}
	}
}
