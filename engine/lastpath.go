package engine

// LastPath returns the path of the handle's latest transfer, or "" if the next
// will choose anew. Unlike Route, it does no I/O.
func (p *Peer) LastPath() Path {
	p.mu.Lock()
	r := p.route
	p.mu.Unlock()
	if r == nil {
		return ""
	}
	select {
	case <-r.chosen:
	default:
		return ""
	}
	if r.rdma != nil && r.rdma.fallen.Load() {
		return PathTCP
	}
	return r.path
}
