package bench

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mooncake/mooncake/client"
)

const (
	probePause = time.Millisecond
	// sweepRate is far below how many keys a second a master checks for lost replicas.
	sweepRate = 1e6
)

// during records the longest of many small calls while an event lasts. They take
// turns at the master's two gates: a lookup, and a change that goes through the log.
func (r *metaRun) during(ctx context.Context, name string, event func() error) error {
	var over atomic.Bool
	var longest time.Duration
	failed := make(chan error, 1)
	go func() {
		_, err := repeat(1, over.Load, func() func() error {
			lookUp := false
			return func() (err error) {
				time.Sleep(probePause)
				began := time.Now()
				if lookUp = !lookUp; lookUp {
					_, err = r.caller.Exists(ctx, "absent")
				} else if err = r.caller.Remove(ctx, "absent", client.RemoveOptions{}); errors.Is(err, client.ErrNotFound) {
					err = nil
				}
				longest = max(longest, time.Since(began))
				return err
			}
		})
		failed <- err
	}()
	began := time.Now()
	err := event()
	lasted := time.Since(began)
	over.Store(true)
	err = errors.Join(err, <-failed)
	r.report.Events = append(r.report.Events, Event{name, lasted.Seconds(), longest.Seconds()})
	return err
}

// snapshot churns until the leader has begun and finished one. Its garbage collector runs meanwhile too.
func (r *metaRun) snapshot(ctx context.Context) error {
	leader, err := r.leader(ctx)
	if err != nil {
		return err
	}
	list := func() []string {
		paths, _ := filepath.Glob(filepath.Join(leader.spec.DataDir, "raft", "snapshots", "*"))
		return paths
	}
	before := list()
	isNew := func(path string) bool {
		return !strings.HasSuffix(path, ".tmp") && !slices.Contains(before, path) && !slices.Contains(before, path+".tmp")
	}
	return r.during(ctx, "puts, a snapshot, GC", func() error {
		_, err := r.churn(ctx, 1, func() bool { return slices.ContainsFunc(list(), isNew) })
		return errors.Join(err, r.noteFootprint(ctx))
	})
}

func (r *metaRun) removeByPattern(ctx context.Context) error {
	return r.during(ctx, "regex removal of a 16th", func() error {
		removed, err := r.caller.RemoveMatching(ctx, "tp_rank:0@.*7$", client.RemoveOptions{Force: true})
		if err == nil && removed == 0 {
			err = errors.New("nothing was removed; please report this as a bug")
		}
		return err
	})
}

func (r *metaRun) expireHolder(ctx context.Context) error {
	return r.during(ctx, "expiry of a 10th's holder", func() error {
		process := r.victim.cmd
		r.victim = nil
		_ = process.Process.Kill()
		_ = process.Wait() // It says that the process was killed.
		err := await(ctx, "the holder has not expired", func() bool {
			routes, err := r.caller.Routes(ctx)
			return err == nil && len(routes) == 1
		})
		time.Sleep(time.Duration(float64(r.Keys) / sweepRate * float64(time.Second)))
		return err
	})
}

// killLeader leaves a group to elect another, and starts a lone master again at once.
func (r *metaRun) killLeader(ctx context.Context) error {
	leader, err := r.leader(ctx)
	if err != nil {
		return err
	}
	name := "failover after kill -9"
	if r.Members == 1 {
		name = "restart after kill -9"
	}
	return r.during(ctx, name, func() error {
		process := leader.process.cmd
		leader.process, leader.spec.Keys = nil, r.Keys
		_ = process.Process.Kill()
		if _ = process.Wait(); r.Members == 1 {
			if err := leader.start(ctx); err != nil {
				return err
			}
		}
		return r.caller.Ping(ctx)
	})
}
