package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The master keeps the space of a value that was just read out of use for half
// a second, and a put that waited for it would time that wait, not the store's
// speed. So the pool holds passesInPool passes, and a pass lasts at least
// minPassTime: the space of one is not needed again for three more.
const (
	passesInPool = 4
	minPassTime  = 200 * time.Millisecond
)

// poolSize also has room for the opening pass, whose space may still be out of use
// when the warm-up ends, and a margin for the allocator's rounding and for stashed reservations.
func poolSize(workingSet int64) int64 {
	opening := min(workingSet, openingPuts*openingValue)
	return (passesInPool*workingSet+opening+workingSet/8)/mib*mib + 32*mib
}

// tally gathers the passes of one row.
type tally struct {
	put, get timing
	checked  int64
	segments map[string]bool
}

func (t *tally) runPass(ctx context.Context, p *pass, putLimit time.Duration) (err error) {
	defer func() { err = errors.Join(err, p.remove(ctx)) }()
	if err := p.put(ctx, &t.put, putLimit); err != nil {
		return err
	}
	if err := p.get(ctx, &t.get); err != nil {
		return err
	}
	t.checked += p.bytes()
	return p.noteSegments(ctx, t.segments)
}

func measureRow(ctx context.Context, c *cluster, mem *memory, shape Shape, duration time.Duration) (Row, error) {
	t := tally{segments: map[string]bool{}}
	for end := time.Now().Add(duration); t.checked == 0 || time.Now().Before(end); {
		paced := time.After(minPassTime)
		// Half of the time is left for the gets.
		if err := t.runPass(ctx, newPass(c, mem, shape), duration/2); err != nil {
			return Row{}, err
		}
		select {
		case <-paced:
		case <-ctx.Done():
			return Row{}, ctx.Err()
		}
	}
	row := Row{Memory: mem.kind, Shape: shape, Put: t.put.rate(shape), Get: t.get.rate(shape), BytesChecked: t.checked}
	var err error
	row.Path, row.Why, err = c.pathsTo(ctx, t.segments)
	return row, err
}

// pathsTo asks both clients how they reach those segments.
func (c *cluster) pathsTo(ctx context.Context, segments map[string]bool) (path, why string, err error) {
	paths, reasons := map[string]bool{}, map[string]bool{}
	for _, s := range []store{c.writer, c.reader} {
		routes, err := s.Routes(ctx)
		if err != nil {
			return "", "", fmt.Errorf("ask which path was used: %w", err)
		}
		unknown := maps.Clone(segments)
		for _, route := range routes {
			if segments[route.Segment] && route.Err == nil {
				paths[string(route.Path)], reasons[route.Why] = true, true
				delete(unknown, route.Segment)
			}
		}
		if len(unknown) > 0 {
			return "", "", fmt.Errorf("lost %s during the run, so the path used is not known; run again", joined(unknown, ", "))
		}
	}
	return joined(paths, "+"), joined(reasons, "; "), nil
}

func joined(set map[string]bool, separator string) string {
	return strings.Join(slices.Sorted(maps.Keys(set)), separator)
}

// warmUp makes the connections and, by keeping that many passes in the pool at
// once, has both clients touch its pages. A serving pool is long past its
// first page faults.
func warmUp(ctx context.Context, c *cluster, mem *memory, passes int) (err error) {
	if passes == 0 {
		return nil
	}
	p := newPass(c, mem, Shape{Size: mib, Slices: 1, Batch: min(16, len(mem.source)/mib), Threads: 1})
	defer func() { err = errors.Join(err, p.remove(ctx)) }()
	if err := p.put(ctx, &timing{}, noLimit); err != nil {
		return err
	}
	if err := p.get(ctx, &timing{}); err != nil {
		return err
	}
	return warmUp(ctx, c, mem, passes-1)
}
