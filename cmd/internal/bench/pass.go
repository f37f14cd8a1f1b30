package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/mooncake/mooncake/client"
)

// ErrWrongBytes reports a get that succeeded with something other than the value put.
var ErrWrongBytes = errors.New("the store returned wrong bytes")

const (
	// maxPassSlices bounds the arguments that a pass builds ahead of its calls.
	maxPassSlices = 1 << 16
	noLimit       = time.Duration(math.MaxInt64)
)

// pass is a set of calls, with all arguments built before the clock starts.
//
// Call c owns the c-th stretch of memory. In it come slice 0 of each of the
// call's values, then slice 1 of each, as the layers of a KV cache lie.
type pass struct {
	*cluster
	mem   *memory
	shape Shape
	keys  []string
	items []client.Item
	reads []client.Read
	// unready is why the values could not be made, which fails the puts.
	unready error
}

func newPass(c *cluster, mem *memory, shape Shape) *pass {
	calls := min(len(mem.source)/int(shape.callBytes()), max(shape.Threads, maxPassSlices/(shape.Batch*shape.Slices)))
	n := calls * shape.Batch
	p := &pass{c, mem, shape, make([]string, n), make([]client.Item, n), make([]client.Read, n), nil}
	// The random part keeps clear of other users' keys, and of other runs'.
	// The padding brings a key to the 80 bytes that engines' keys have.
	prefix := "mooncake_bench/" + rand.Text()
	for k := range p.keys {
		p.keys[k] = fmt.Sprintf("%s/%038d", prefix, k)
		p.items[k] = client.Item{Key: p.keys[k], Slices: p.slicesOf(mem.from, k)}
		p.reads[k] = client.Read{Key: p.keys[k], Slices: p.slicesOf(mem.into, k)}
	}
	p.unready = mem.renew(int64(calls) * shape.callBytes())
	return p
}

func (p *pass) slicesOf(buffer []byte, key int) [][]byte {
	batch, length := p.shape.Batch, int(p.shape.Size)/p.shape.Slices
	stretch := buffer[key/batch*int(p.shape.callBytes()):]
	pieces := make([][]byte, p.shape.Slices)
	for s := range pieces {
		pieces[s] = stretch[(s*batch+key%batch)*length:][:length]
	}
	return pieces
}

// locate is the inverse of slicesOf.
func (p *pass) locate(at int64) (key string, offset int64) {
	batch, length := int64(p.shape.Batch), p.shape.Size/int64(p.shape.Slices)
	call, piece := at/p.shape.callBytes(), at%p.shape.callBytes()/length
	return p.keys[call*batch+piece%batch], piece/batch*length + at%length
}

// put stores values until limit has passed, and drops the keys it did not reach.
func (p *pass) put(ctx context.Context, into *timing, limit time.Duration) error {
	made, err := into.measure(p.shape.Threads, len(p.keys)/p.shape.Batch, limit, func(call int) error { return p.putCall(ctx, call) })
	p.keys = p.keys[:made*p.shape.Batch]
	return err
}

func (p *pass) putCall(ctx context.Context, call int) error {
	if p.unready != nil {
		return p.unready
	}
	batch := p.shape.Batch
	if err := cmp.Or(p.writer.PutBatch(ctx, p.items[call*batch:][:batch], client.PutOptions{})...); err != nil {
		return fmt.Errorf("put: %w", err)
	}
	return nil
}

// get reads back all that put stored, then checks it.
func (p *pass) get(ctx context.Context, into *timing) error {
	return p.getWith(ctx, into, func([]string) error { return nil })
}

// getWith is get with a first step in each call.
func (p *pass) getWith(ctx context.Context, into *timing, first func(keys []string) error) error {
	batch := p.shape.Batch
	_, err := into.measure(p.shape.Threads, len(p.keys)/batch, noLimit, func(call int) error {
		if err := first(p.keys[call*batch:][:batch]); err != nil {
			return err
		}
		for i, result := range p.reader.GetBatch(ctx, p.reads[call*batch:][:batch]) {
			if result.Err != nil {
				return result.Err
			}
			if result.N != p.shape.Size {
				return fmt.Errorf("%w: %d of them for key %s, which holds %d; please report this as a bug",
					ErrWrongBytes, result.N, p.keys[call*batch+i], p.shape.Size)
			}
		}
		return nil
	})
	switch {
	case errors.Is(err, client.ErrNotFound):
		return fmt.Errorf("get: %w; the pool dropped a value before it was read back, so lower --working_set", err)
	case err != nil:
		return fmt.Errorf("get: %w", err)
	}
	at, err := p.mem.firstDifference(p.bytes())
	if at >= 0 {
		key, offset := p.locate(at)
		return fmt.Errorf("%w: byte %d of key %s is %#02x, not %#02x; please report this as a bug",
			ErrWrongBytes, offset, key, p.mem.target[at], p.mem.source[at])
	}
	return err
}

func (p *pass) bytes() int64 { return int64(len(p.keys)) * p.shape.Size }

// noteSegments adds the segments that hold the pass's values.
func (p *pass) noteSegments(ctx context.Context, segments map[string]bool) error {
	for _, info := range p.reader.Stat(ctx, p.keys...) {
		if info.Err != nil {
			return fmt.Errorf("find where the values are: %w", info.Err)
		}
		for _, replica := range info.Replicas {
			for _, extent := range replica.Extents {
				segments[extent.Segment] = true
			}
		}
	}
	return nil
}

// remove takes the pass's keys out of the pool, also after Ctrl-C or a failure.
func (p *pass) remove(ctx context.Context) error {
	for _, err := range p.writer.RemoveBatch(context.WithoutCancel(ctx), p.keys, client.RemoveOptions{Force: true}) {
		if err != nil && !errors.Is(err, client.ErrNotFound) {
			return fmt.Errorf("remove the benchmark's keys, which are left to eviction: %w", err)
		}
	}
	return nil
}
