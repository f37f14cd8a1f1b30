package faults

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil/workload"
)

const (
	// The values of this many keys add up to about twice the pool.
	keyCount = 128
	// Pinned values are never removed, so they are few.
	pinPause     = 50 * time.Millisecond
	drainTimeout = 2 * time.Second
	watchPause   = 100 * time.Millisecond
)

// setup describes one life of a member.
type setup struct {
	Profile profile
	Masters []string
	// Name is the address to advertise. A member that has one is a holder.
	Name                string
	Calls, Checksum     bool
	PinTo               string
	Journal, SegmentDir string
	Seed                uint64
	// Life is unique in the round.
	Life int
}

// request is an order to a worker. All but Begin and the empty one need it to have joined.
type request struct {
	Begin *setup
	Paths bool
	// Rest ends the load, and is answered when all its calls have returned.
	Rest bool
	Read []string
}

type reply struct {
	Succeeded map[workload.Op]int
	Paths     []string
	// Unread lists the keys that were found neither present nor absent.
	Unread []string
}

// worker is the inside of a member's process.
type worker struct {
	setup
	journal journal
	joined  chan struct{}
	client  *client.Client
	rest    context.CancelFunc
	threads sync.WaitGroup
	load    *workload.Load
	rejoins atomic.Int64
}

// check ends the process, which fails the test.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func (w *worker) answer(r request) (answer reply, err error) {
	if r.Paths || r.Rest || r.Read != nil {
		<-w.joined
	}
	switch {
	case r.Begin != nil:
		w.setup, w.joined, w.journal.succeeded = *r.Begin, make(chan struct{}), map[workload.Op]int{}
		if w.journal.file, err = os.Create(w.Journal); err != nil {
			return answer, err
		}
		life, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		go func() {
			w.run(life)
			stop()
			os.Exit(0)
		}()
	case r.Paths:
		routes, _ := w.client.Routes(context.Background()) // The test asks again.
		for _, route := range routes {
			answer.Paths = append(answer.Paths, string(route.Path))
		}
	case r.Rest:
		w.rest()
		w.threads.Wait()
	case r.Read != nil:
		answer.Unread = w.load.NewThread(0).ReadPins(r.Read...)
	}
	answer.Succeeded = w.journal.successes()
	return answer, nil
}

// run ends as mooncake_client does, which cannot stand behind a proxy.
func (w *worker) run(life context.Context) {
	if w.join(life); w.client == nil {
		return
	}
	w.load = &workload.Load{Client: w.client, Keys: keyCount, Largest: w.Profile.Largest, Seed: w.Seed, Life: w.Life, Now: sys.Now, Journal: w.journal.write}
	var load context.Context
	load, w.rest = context.WithCancel(life)
	if w.Calls {
		w.startLoad(load)
	}
	if w.Name != "" {
		go w.watchMount(life)
	}
	close(w.joined)
	<-life.Done()
	if w.Name != "" && !w.client.Keeps() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		fmt.Println("drained:", w.client.Drain(ctx, w.Name))
	}
	w.journal.mu.Lock() // Calls that Close breaks off stay unfinished.
	check(w.client.Close())
}

func (w *worker) startLoad(load context.Context) {
	repeat := func(step func(), pause time.Duration) {
		w.threads.Go(func() {
			for ; load.Err() == nil; time.Sleep(pause) {
				step()
			}
		})
	}
	pinner, pins := w.load.NewThread(0), []string(nil)
	repeat(func() {
		pins = append(pins, fmt.Sprintf("pin-%d-%d", w.Life, len(pins)))
		pinner.Pin(pins[len(pins)-1], w.PinTo)
		pinner.ReadPins(pins[max(0, len(pins)-2)], pins[rand.IntN(len(pins))])
	}, max(pinPause, 5*w.Profile.Pause))
	for i := range w.Profile.Threads {
		repeat(w.load.NewThread(1+i).Churn, w.Profile.Pause)
	}
}

func (w *worker) join(life context.Context) {
	config := client.Config{Masters: w.Masters, SegmentDir: w.SegmentDir, Checksum: w.Checksum, Timeout: 3 * time.Second,
		Engine: engine.Config{Host: "127.0.0.1:0"},
		Logger: slog.New(rejoinCounter{slog.NewTextHandler(os.Stderr, nil), &w.rejoins})}
	if w.Name != "" {
		config.SegmentSize, config.Engine.Host, config.Engine.Bind = int64(w.Profile.SegmentSize), w.Name, holderHost
	}
	if w.Profile.Path != engine.PathSharedMemory {
		config.Engine.Force = w.Profile.Path
	}
	if w.Profile.Path == engine.PathRDMA {
		config.Engine.Devices = []string{fmt.Sprint("rxe", w.Life%3)}
	}
	for w.client == nil && life.Err() == nil {
		var err error
		if w.client, err = client.Open(life, config); life.Err() == nil && !errors.Is(err, client.ErrUnavailable) {
			check(err)
		}
	}
}

// rejoinCounter counts the sessions that a client has lost, which only its log tells.
type rejoinCounter struct {
	slog.Handler
	count *atomic.Int64
}

func (h rejoinCounter) Handle(ctx context.Context, r slog.Record) error {
	if strings.Contains(r.Message, "it rejoins") {
		h.count.Add(1)
	}
	return h.Handler.Handle(ctx, r)
}

// watchMount records the spans in which no segment of this name was unmounted.
// It takes the master's word, since load alone can expire a holder. The segment
// of an earlier life has the same name, so a span starts once that has gone.
func (w *worker) watchMount(life context.Context) {
	var since sys.Time
	for session := int64(0); life.Err() == nil; time.Sleep(watchPause) {
		asked := sys.Now()
		routes, err := w.client.Routes(life)
		own := slices.DeleteFunc(routes, func(r client.Route) bool { return r.Segment != w.Name })
		switch now := w.rejoins.Load(); {
		case now != session:
			session, since = now, 0
		case err != nil:
		case len(own) != 1:
			since = 0
		case since == 0:
			since = sys.Now()
		default:
			w.journal.write(workload.Record{Op: workload.Steady, Key: w.Name, Call: since, Return: asked, Outcome: workload.Succeeded})
		}
	}
}
