package integration

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
)

// request is an order to a clientWorker. With no field set, it only shows that
// the worker is up.
type request struct {
	Open     *openRequest
	Put      *putRequest
	ReadMany *readManyRequest
}

// openRequest is answered with the client's name.
type openRequest struct {
	Master      string
	Path        engine.Path
	SegmentSize int64
}

// putRequest is answered with the digest of what a get then returns.
type putRequest struct {
	Key, Seed string
	Size      int
}

// readManyRequest makes single gets of values stored by putAll, and checks each.
type readManyRequest struct {
	Keys                   []string
	Size, Goroutines, Gets int
}

// clientWorker is a Go client in a process of its own.
type clientWorker struct {
	client *client.Client
}

func startClientWorker(t *testing.T, m *proctest.Master, path engine.Path) *proctest.Worker {
	t.Helper()
	w := proctest.StartWorker(t, "client")
	w.Call(request{Open: &openRequest{Master: m.Addr, Path: path}}, nil)
	return w
}

func (w *clientWorker) answer(r request) (reply string, err error) {
	ctx := context.Background()
	switch {
	case r.Open != nil:
		if w.client, err = openClient(ctx, r.Open.Master, r.Open.Path, r.Open.SegmentSize); err != nil {
			return "", err
		}
		return w.client.Name(), nil
	case r.Put != nil:
		if err := w.client.Put(ctx, r.Put.Key, valueOf(r.Put.Seed, r.Put.Size)); err != nil {
			return "", err
		}
		value, err := w.client.Get(ctx, r.Put.Key)
		return digest(value), err
	case r.ReadMany != nil:
		return "", w.readMany(ctx, r.ReadMany)
	}
	return "", nil
}

func (w *clientWorker) readMany(ctx context.Context, r *readManyRequest) error {
	values := make([][]byte, len(r.Keys))
	for i, key := range r.Keys {
		values[i] = valueOf(key, r.Size)
	}
	errs := make([]error, r.Goroutines)
	var wg sync.WaitGroup
	for g := range r.Goroutines {
		wg.Go(func() {
			buffer := make([]byte, r.Size)
			for i := g; i < r.Gets && errs[g] == nil; i += r.Goroutines {
				k := i % len(r.Keys)
				clear(buffer)
				if n, err := w.client.GetInto(ctx, r.Keys[k], buffer); err != nil {
					errs[g] = err
				} else if !bytes.Equal(buffer[:n], values[k]) {
					errs[g] = fmt.Errorf("get %s: wrong bytes", r.Keys[k])
				}
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func digest(value []byte) string { return fmt.Sprintf("%x", sha256.Sum256(value)) }
