//go:build rdma

package engine

// HideSocket makes peers on this host take the network, as if they were elsewhere.
func (e *Engine) HideSocket() { e.self.Socket = 0 }
