package transfer

import (
	"fmt"

	"github.com/mooncake/mooncake/engine"
)

// maxPending bounds the transfers whose results have not been taken.
const maxPending = 1 << 16

// Batch is one transfer.
type Batch struct {
	Write  bool
	Peer   string
	Pieces []engine.Piece
}

// pending is a transfer that was submitted.
type pending struct {
	done chan struct{} // closed once code is set
	code int
}

// Transfer returns when the batch has ended.
func (e *Engine) Transfer(b Batch) error {
	if b.Write {
		return e.transfers.Write(e.life, b.Peer, b.Pieces)
	}
	return e.transfers.Read(e.life, b.Peer, b.Pieces)
}

// Submit starts a batch, and returns its id.
func (e *Engine) Submit(b Batch) (uint64, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.pending) >= maxPending {
		return 0, fmt.Errorf("%d transfers have been submitted and not collected; "+
			"call get_batch_transfer_status or transfer_check_status for each", maxPending)
	}
	p := &pending{done: make(chan struct{})}
	e.lastID++
	e.pending[e.lastID] = p
	go func() {
		defer close(p.done)
		p.code = e.guard("transfer", func() error { return e.Transfer(b) })
	}()
	return e.lastID, nil
}

// Result returns the code of a submitted batch, and forgets it if it has ended.
func (e *Engine) Result(id uint64, wait bool) (code int, err error) {
	e.mu.Lock()
	p := e.pending[id]
	e.mu.Unlock()
	if p == nil {
		return 0, fmt.Errorf("no transfer has the id %d; a result can be taken only once, and 0 is a failed submission", id)
	}
	select {
	case <-p.done:
	default:
		if !wait {
			return codePending, nil
		}
		<-p.done
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.pending, id)
	return p.code, nil
}
