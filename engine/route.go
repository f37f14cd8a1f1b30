package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"syscall"
)

// route is the choice of a path to a peer. It is made once, in the background,
// for all the calls that wait on it.
type route struct {
	chosen  chan struct{} // closed once the fields below are set
	err     error
	path    Path
	why     string
	carrier carrier
	detour  detouring // the carrier, if it is one
}

// Route says which path transfers take and why. It connects if need be.
func (p *Peer) Route(ctx context.Context) (path Path, why string, err error) {
	if !p.enter() {
		return "", "", ErrClosed
	}
	defer p.leave()
	err = p.onRoute(ctx, func(r *route) error {
		path, why = r.path, r.why
		if r.detour == nil {
			return nil
		}
		whyTCP, err := r.detour.probe(ctx)
		if whyTCP != "" {
			path, why = PathTCP, whyTCP
		}
		return err
	})
	if err != nil {
		return "", "", p.explain(ctx, "reach", err)
	}
	return path, why, nil
}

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
	if r.detour != nil && r.detour.detoured() {
		return PathTCP
	}
	return r.path
}

// onRoute runs do on the route to the peer. After an error it follows the carrier's verdict.
func (p *Peer) onRoute(ctx context.Context, do func(*route) error) error {
	var failing map[Path]error // the paths that this call has given up on
	for retried := false; ; retried = true {
		r, err := p.awaitRoute(ctx, failing)
		if err != nil {
			return err
		}
		err = do(r)
		if err == nil || ctx.Err() != nil || errors.Is(err, ErrDevice) || errors.Is(err, syscall.EFAULT) {
			return err
		}
		switch r.carrier.judge(err) {
		case keepRoute:
			return err
		case dropRoute:
			p.forget(r)
			return err
		case retryAnew:
			if retried {
				failing = with(failing, r.path, err)
			}
		case retryWithout:
			p.mu.Lock()
			p.ruledOut = with(p.ruledOut, r.path, err)
			p.mu.Unlock()
		}
		p.forget(r)
	}
}

// with adds to a copy of failures, since a choice in the background may be reading the original.
func with(failures map[Path]error, path Path, err error) map[Path]error {
	more := map[Path]error{path: err}
	maps.Copy(more, failures)
	return more
}

// awaitRoute returns the peer's route. If one has to be chosen, the failing paths are left out.
func (p *Peer) awaitRoute(ctx context.Context, failing map[Path]error) (*route, error) {
	p.mu.Lock()
	if p.life.Err() != nil {
		p.mu.Unlock()
		return nil, ErrClosed
	}
	if p.route == nil {
		r, ruledOut, first := &route{chosen: make(chan struct{})}, p.ruledOut, !p.routed
		p.route, p.routed = r, true
		p.begin() // The choice may outlast the call that asked for it.
		go func() {
			defer close(r.chosen)
			defer p.leave()
			if r.err = p.choose(r, first, ruledOut, failing); r.err != nil {
				p.forget(r)
			}
		}()
	}
	r := p.route
	p.mu.Unlock()
	select {
	case <-r.chosen:
		return r, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// choose fills r in with the first path that leads to the peer, and with the reasons of all that it asked.
func (p *Peer) choose(r *route, first bool, ruledOut, failing map[Path]error) (err error) {
	e, holder := p.engine, p.engine.self
	if p.dialer.Addr != e.addr {
		if first && e.expectsTCP(p.dialer.Addr) {
			finish := p.connectAhead()
			defer func() { finish(r.path == PathTCP) }()
		}
		if holder, err = p.dialer.Identify(p.life); err != nil {
			return err
		}
	}
	var reasons []string
	if e.cfg.Force != "" {
		reasons = append(reasons, fmt.Sprintf("%s is forced (MC_FORCE_%[1]s)", strings.ToUpper(string(e.cfg.Force))))
	}
	for _, d := range e.drivers {
		if e.cfg.Force != "" && e.cfg.Force != d.name {
			continue
		}
		if failure := failing[d.name]; failure != nil {
			e.cfg.Logger.Warn("a path has failed twice, so the next best is used", "path", d.name, "holder", p.dialer.Addr, "error", failure)
		}
		if failure := cmp.Or(ruledOut[d.name], failing[d.name]); failure != nil {
			reasons = append(reasons, failure.Error())
			continue
		}
		c, why, err := d.reach(p, holder)
		if err != nil {
			return err
		}
		if why != "" {
			reasons = append(reasons, why)
		}
		if c != nil {
			r.path, r.carrier, r.why = d.name, c, strings.Join(reasons, "; ")
			r.detour, _ = c.(detouring)
			p.takes(d.name)
			return nil
		}
	}
	return fmt.Errorf("no path leads there: %s", strings.Join(reasons, "; "))
}

// forget makes the next call choose anew, unless that has happened since r.
func (p *Peer) forget(r *route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.route == r && p.life.Err() == nil {
		p.route = nil
		p.busy.Go(r.close)
	}
}

func (r *route) close() {
	<-r.chosen
	if r.carrier != nil {
		r.carrier.Close()
	}
}
