package testutil

// Connections counts the connections between two hosts that are open at h's end, whichever of them dialled.
func (h *Host) Connections(with *Host) (count int) {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	for c := range h.network.open {
		if c.Host == h && c.peer.Host == with {
			count++
		}
	}
	return count
}

// Dialled counts the connections that h has ever made to another host.
func (h *Host) Dialled(to *Host) int {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	return h.network.dialled[[2]*Host{h, to}]
}
