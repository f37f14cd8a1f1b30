//go:build simulation

package simulation

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

const (
	// trickle is below the floor of a transfer, and narrow is above it. Both are in bytes a second.
	trickle = 200_000 / 8
	narrow  = 4_000_000 / 8

	downWarning = "a holder does not answer"
	slowWarning = "a holder is much slower"
)

var threeHolders = layout{masterCount: 1, holderCount: 3, segmentSize: 64 << 20}

// patient is a caller, and the holder that its keys prefer and that a test makes sick.
type patient struct {
	*cluster
	client *client.Client
	sick   *node
	keys   int
}

func withPatient(t *testing.T, l layout, test func(*testing.T, *patient)) {
	simulate(t, l, func(t *testing.T, c *cluster) { test(t, &patient{cluster: c, client: c.open(), sick: c.holders[0]}) })
}

// batch is keys that all have one value.
type batch struct {
	keys  []string
	value []byte
}

func (p *patient) newBatch(count, size int) batch {
	b := batch{value: storetest.Value(p.keys, size)}
	for range count {
		p.keys++
		b.keys = append(b.keys, fmt.Sprint(p.keys))
	}
	return b
}

func (p *patient) options(replicas int) client.PutOptions {
	return client.PutOptions{Replicas: replicas, PreferredSegments: []string{p.sick.address()}}
}

func (p *patient) put(count, size, replicas int) batch {
	p.t.Helper()
	b, items := p.newBatch(count, size), make([]client.Item, count)
	for i, key := range b.keys {
		items[i] = client.Item{Key: key, Slices: [][]byte{b.value}}
	}
	must(p.t, errors.Join(p.client.PutBatch(p.t.Context(), items, p.options(replicas))...))
	return b
}

func (p *patient) upload(size, replicas int) {
	p.t.Helper()
	b, ctx := p.newBatch(1, size), p.t.Context()
	uploads, errs := p.client.StartUploads(ctx, []client.UploadItem{{Key: b.keys[0], Size: int64(size)}}, p.options(replicas))
	must(p.t, errs[0])
	must(p.t, p.client.WriteUploads(ctx, []client.UploadWrite{{Upload: uploads[0], Slices: [][]byte{b.value}, Offsets: []int64{0}}})[0].Err)
	must(p.t, errors.Join(p.client.CommitUploads(ctx, uploads)[0], p.get(b)))
}

func (p *patient) get(b batch) error {
	reads := make([]client.Read, len(b.keys))
	for i, key := range b.keys {
		reads[i] = client.Read{Key: key, Slices: [][]byte{make([]byte, len(b.value))}}
	}
	for i, result := range p.client.GetBatch(p.t.Context(), reads) {
		if result.Err != nil {
			return result.Err
		} else if !bytes.Equal(reads[i].Slices[0], b.value) {
			p.problem("%s has wrong bytes", b.keys[i])
		}
	}
	return nil
}

// holdersOf lists the segments that have a key.
func (p *patient) holdersOf(key string) (names []string) {
	for _, replica := range p.client.Stat(p.t.Context(), key)[0].Replicas {
		names = append(names, replica.Extents[0].Segment)
	}
	return names
}

func (p *patient) takesPuts() bool {
	return slices.Contains(p.holdersOf(p.put(1, 1, 1).keys[0]), p.sick.address())
}

// wantLittleWaiting makes a call twice a second for a while, and bounds the time that they take in all.
func (p *patient) wantLittleWaiting(during, limit time.Duration, call func()) {
	p.t.Helper()
	var waited time.Duration
	for start := time.Now(); time.Since(start) < during; time.Sleep(500 * ms) {
		began := time.Now()
		call()
		waited += time.Since(began)
	}
	if p.t.Logf("waited %v", waited); waited >= limit {
		p.t.Fatalf("calls waited for %v of %v; want under %v", waited, during, limit)
	}
}

func (p *patient) wantNoWarning(texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		if p.logged(p.home, text) {
			p.t.Fatalf("the caller has logged %q", text)
		}
	}
}

func TestCallsGoRoundAHalfDeadHolder(t *testing.T) {
	type way func(holder, caller *node) func(from, to *testutil.Host) bool
	in := func(holder, caller *node) func(from, to *testutil.Host) bool { return from(caller, holder) }
	gets := func(count, size, replicas int) func(*patient) func() {
		return func(p *patient) func() {
			b := p.put(count, size, replicas)
			return func() {
				if err := p.get(b); replicas > 1 || !errors.Is(err, client.ErrUnreachable) {
					must(p.t, err)
				}
			}
		}
	}
	puts := func(count, size, replicas int) func(*patient) func() {
		return func(p *patient) func() { return func() { must(p.t, p.get(p.put(count, size, replicas))) } }
	}
	calls := []struct {
		name    string
		way     way
		prepare func(*patient) (call func())
		// onlyIfFails is set for calls that do not leave a narrow link, or gain little from that.
		onlyIfFails bool
	}{
		{"large gets", from, gets(8, 1<<20, 2), false},
		{"small gets", from, gets(2, 4<<10, 2), true},
		{"gets of one replica", from, gets(1, 1<<20, 1), true},
		{"large puts", in, puts(1, 2<<20, 1), false},
		{"puts of two replicas", in, puts(1, 2<<20, 2), false},
		{"small puts", in, puts(1, 4<<10, 1), true},
		{"uploads", in, func(p *patient) func() { return func() { p.upload(2<<20, 2) } }, true},
	}
	for name, fault := range map[string]testutil.Impairment{"wrong MTU": {Largest: 1000}, "trickle": {Rate: trickle}, "narrow": {Rate: narrow}} {
		for _, c := range calls {
			if c.onlyIfFails && fault.Rate == narrow {
				continue
			}
			t.Run(name+"/"+c.name, func(t *testing.T) {
				withPatient(t, threeHolders, func(t *testing.T, p *patient) {
					call := c.prepare(p)
					fault.On = c.way(p.sick, p.home)
					heal := p.Impair(fault)
					p.wantLittleWaiting(12*time.Second, 2500*ms, call)
					heal()
					if took := p.await("the holder is in use again", p.takesPuts); took > 6*time.Second {
						t.Fatalf("the holder was back in use after %v", took)
					}
				})
			})
		}
	}
}

func TestAHolderThatKeepsRelapsingIsTriedLessOften(t *testing.T) {
	withPatient(t, threeHolders, func(_ *testing.T, p *patient) {
		b := p.put(1, 4<<10, 1)
		p.wantLittleWaiting(time.Minute, 8*time.Second, func() {
			// Probes pass, since they come between the calls.
			defer p.Impair(testutil.Impairment{On: between(p.sick, p.home), Largest: 1000})()
			_ = p.get(b)
		})
		if took := p.await("the holder is in use again", p.takesPuts); took > 20*time.Second {
			t.Fatalf("the holder was back in use after %v", took)
		}
	})
}

func TestASlowHolderIsStillALastResort(t *testing.T) {
	withPatient(t, layout{masterCount: 1, holderCount: 2, segmentSize: 4 << 20}, func(t *testing.T, p *patient) {
		b := p.put(1, 1<<20, 1)
		p.Impair(testutil.Impairment{On: between(p.sick, p.home), Rate: narrow})
		must(t, p.get(b))
		p.await("the holder counts as slow", func() bool { return p.logged(p.home, slowWarning) })
		must(t, p.get(b))
		if _, errs := p.client.StartUploads(t.Context(), []client.UploadItem{{Key: b.keys[0], Size: 1}}, client.PutOptions{}); !errors.Is(errs[0], client.ErrExists) {
			t.Fatalf("an upload over a value on the slow holder gave %v", errs[0])
		}
		// The first fills the other holder.
		for _, size := range []int{4 << 20, 1 << 20} {
			items := []client.Item{{Key: fmt.Sprint("pinned", size), Slices: [][]byte{make([]byte, size)}}}
			must(t, p.client.PutBatch(t.Context(), items, client.PutOptions{HardPin: true})[0])
		}
		p.wantNoWarning(downWarning)
	})
}

func TestThreadsThatShareANarrowLinkBlameNoHolder(t *testing.T) {
	withPatient(t, threeHolders, func(_ *testing.T, p *patient) {
		b := p.put(6, 256<<10, 3)
		p.Impair(testutil.Impairment{On: from(nil, p.home), Rate: narrow})
		var threads sync.WaitGroup
		for range 16 {
			threads.Go(func() { p.check(p.get(b)) })
		}
		threads.Wait()
		p.wantNoWarning(downWarning, slowWarning)
	})
}

func TestACallerThatFreezesBlamesNoHolder(t *testing.T) {
	l := threeHolders
	l.callerCount = 1
	l.work = func(p *process, c *client.Client) {
		if p.node == p.cluster.callers[0] {
			for p.life.Err() == nil {
				_, _ = c.Get(p.life, "1")
				time.Sleep(ms)
			}
		}
	}
	withPatient(t, l, func(t *testing.T, p *patient) {
		caller := p.callers[0]
		p.Impair(testutil.Impairment{On: from(nil, caller), Rate: 10 << 20})
		p.put(1, 4<<20, 2)
		for range 5 {
			time.Sleep(130 * ms)
			thaw := caller.freeze()
			time.Sleep(1500 * ms)
			thaw()
		}
		time.Sleep(time.Second)
		if p.logged(caller, downWarning) || p.logged(caller, slowWarning) {
			t.Fatal("the caller has blamed a holder")
		}
	})
}

func TestReadsOfADiskGoRoundAWrongMTU(t *testing.T) {
	l := layout{masterCount: 1, holderCount: 1, segmentSize: 2 << 20}
	l.tuneClient = func(n *node, config *client.Config) {
		config.DiskPath, config.DiskLimit = n.cluster.dir+"/"+n.name, 64<<20
	}
	withPatient(t, l, func(t *testing.T, p *patient) {
		b := p.put(1, 256<<10, 1)
		for range 16 {
			time.Sleep(time.Second)
			p.put(1, 256<<10, 1)
		}
		if info := p.client.Stat(t.Context(), b.keys[0])[0]; info.Disk == "" || info.Replicas != nil {
			t.Fatalf("the value is not only on disk: %+v", info)
		}
		heal := p.Impair(testutil.Impairment{On: from(p.sick, p.home), Largest: 1000})
		p.wantLittleWaiting(12*time.Second, 1500*ms, func() { _ = p.get(b) })
		heal()
		p.await("the disk is in use again", func() bool { return p.get(b) == nil })
	})
}

func TestRepairReadsTheHealthyReplica(t *testing.T) {
	for name, rate := range map[string]int{"trickle": trickle, "narrow": narrow} {
		t.Run(name, func(t *testing.T) {
			withPatient(t, layout{masterCount: 1, holderCount: 3, segmentSize: 32 << 20}, func(t *testing.T, p *patient) {
				b := p.put(16, 1<<20, 3)
				restarted := p.holders[2]
				p.Impair(testutil.Impairment{On: from(p.sick, restarted), Rate: rate})
				restarted.kill()
				restarted.start()
				took := p.await("all replicas are restored", func() bool {
					time.Sleep(100 * ms)
					return restarted.current.client.Load() != nil && !slices.ContainsFunc(b.keys, func(key string) bool { return len(p.holdersOf(key)) < 3 })
				})
				if t.Logf("took %v", took); took > 8*time.Second {
					t.Fatalf("repair took %v", took)
				}
			})
		})
	}
}

func TestADistantHolderIsNotSlow(t *testing.T) {
	for _, delay := range []time.Duration{4 * ms, 40 * ms} {
		withPatient(t, threeHolders, func(t *testing.T, p *patient) {
			p.Impair(testutil.Impairment{On: between(p.sick, p.home), Delay: delay, Rate: 125_000_000})
			p.put(1, 16<<20, 1)
			time.Sleep(time.Minute)
			if p.wantNoWarning(slowWarning); !p.takesPuts() {
				t.Fatal("a minute later, the holder takes no put that prefers it")
			}
		})
	}
}

func TestAHolderThatIsShortOfCPUIsNotSlow(t *testing.T) {
	withPatient(t, threeHolders, func(_ *testing.T, p *patient) {
		p.Impair(testutil.Impairment{On: between(nil, p.home), Rate: 125_000_000})
		b := p.put(1, 1<<20, 1)
		var threads sync.WaitGroup
		end := time.Now().Add(10 * time.Second)
		threads.Go(func() {
			for ; time.Now().Before(end); time.Sleep(2 * ms) {
				thaw := p.sick.freeze()
				time.Sleep(80 * ms)
				thaw()
			}
		})
		for time.Now().Before(end) {
			p.check(p.get(b))
		}
		threads.Wait()
		p.wantNoWarning(downWarning, slowWarning)
	})
}

func TestASlowHolderIsBackOnceItIsAsFastAsTheOthers(t *testing.T) {
	withPatient(t, threeHolders, func(t *testing.T, p *patient) {
		heal := p.Impair(testutil.Impairment{On: between(p.sick, p.home), Rate: narrow})
		p.put(1, 2<<20, 1)
		p.await("the holder counts as slow", func() bool { return p.logged(p.home, slowWarning) })
		p.Impair(testutil.Impairment{On: between(nil, p.home), Delay: 4 * ms, Rate: 1 << 20}) // The caller's own link is busy from now on.
		heal()
		time.Sleep(time.Minute)
		if !p.takesPuts() {
			t.Fatal("a minute later, the holder takes no put that prefers it")
		}
	})
}

func TestLaterUploadsGoRoundASlowHolder(t *testing.T) {
	withPatient(t, threeHolders, func(_ *testing.T, p *patient) {
		p.Impair(testutil.Impairment{On: from(p.home, p.sick), Rate: narrow})
		p.upload(2<<20, 2)
		time.Sleep(time.Second)
		p.wantLittleWaiting(5*time.Second, 100*ms, func() { p.upload(2<<20, 2) })
	})
}

func TestConcurrentWritesToSlowHoldersKeepAnUpload(t *testing.T) {
	withPatient(t, threeHolders, func(t *testing.T, p *patient) {
		const writers, part = 8, 128 << 10
		ctx, slow := t.Context(), p.holders[:2]
		options := client.PutOptions{Replicas: 2, PreferredSegments: []string{slow[0].address(), slow[1].address()}}
		uploads, errs := p.client.StartUploads(ctx, []client.UploadItem{{Key: "upload", Size: writers * part}}, options)
		must(t, errs[0])
		var values []batch
		for _, p.sick = range slow {
			values = append(values, p.put(1, 1<<20, 1))
		}
		p.sick = p.holders[2]
		p.put(1, 1, 1)
		for i, holder := range slow {
			p.Impair(testutil.Impairment{On: between(holder, p.home), Rate: narrow})
			must(t, p.get(values[i]))
			time.Sleep(time.Second)
		}
		var threads sync.WaitGroup
		for i := range writers {
			threads.Go(func() {
				p.client.WriteUploads(ctx, []client.UploadWrite{{Upload: uploads[0], Slices: [][]byte{make([]byte, part)}, Offsets: []int64{int64(i * part)}}})
			})
		}
		threads.Wait()
		p.wantNoWarning(downWarning)
		if err := p.client.CommitUploads(ctx, uploads)[0]; err != nil {
			t.Fatalf("both holders work, and the upload gave %v", err)
		}
	})
}

// The only other holder is the caller itself, which says nothing about the caller's link.
func TestACallerWithASegmentDoesNotBlameAHolderForItsOwnLink(t *testing.T) {
	simulate(t, layout{masterCount: 1, holderCount: 1, segmentSize: 64 << 20}, func(t *testing.T, c *cluster) {
		p := &patient{cluster: c, sick: c.holders[0], client: c.open(func(config *client.Config) { config.SegmentSize = 2 << 20 })}
		p.Impair(testutil.Impairment{On: from(p.home, nil), Rate: 1 << 20})
		p.put(1, 1<<20, 1)
		time.Sleep(15 * time.Second)
		first := p.put(1, 256<<10, 1)
		for range 16 {
			time.Sleep(time.Second)
			p.put(1, 256<<10, 1)
		}
		if err := p.get(first); err != nil {
			t.Fatalf("5 MiB were put in a pool of 66 MiB, and a get gave %v", err)
		}
	})
}

func TestAGetLeavesASlowContainerOnItsOwnMachine(t *testing.T) {
	containers := threeHolders
	containers.oneMachine = true
	withPatient(t, containers, func(t *testing.T, p *patient) {
		b := p.put(32, 1<<20, 2)
		p.Impair(testutil.Impairment{On: between(p.sick, nil), Rate: narrow})
		p.wantLittleWaiting(12*time.Second, 3*time.Second, func() { must(t, p.get(b)) })
	})
}
