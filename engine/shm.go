package engine

import (
	"context"
	"errors"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/shm"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/link"
)

func startOwn(*Engine, socket.Handlers) (driver, error) {
	return driver{name: PathOwn, reach: reachOwn}, nil
}

func reachOwn(p *Peer, holder link.Identity) (carrier, string, error) {
	if holder != p.engine.self || p.dialer.Writer == link.Direct {
		return nil, "", nil
	}
	return ownCarrier{shm.Own{Table: p.engine.table, Writer: p.dialer.Writer}}, "the segment is this client's own", nil
}

type ownCarrier struct{ shm.Own }

func (ownCarrier) Prepare(context.Context, transport.RegionID) error { return nil }
func (ownCarrier) Disconnect()                                       {}
func (ownCarrier) Close()                                            {}
func (ownCarrier) judge(error) verdict                               { return keepRoute }

func startSharedMemory(e *Engine, _ socket.Handlers) (driver, error) {
	d := driver{name: PathSharedMemory, reach: reachSharedMemory}
	if sys.Simulated() != nil {
		return d, nil // A wait on a real socket would stop virtual time.
	}
	e.self.Socket = transport.NewID()
	if server, err := shm.Serve(e.self, e.table, e.cfg.Security.Token, e.cfg.Logger); err == nil {
		d.stop = server.Close
	} else {
		e.cfg.Logger.Warn("cannot open a Unix socket, so peers on this host will use TCP", "error", err)
		e.self.Socket = 0
	}
	return d, nil
}

func reachSharedMemory(p *Peer, holder link.Identity) (carrier, string, error) {
	if p.dialer.Writer == link.Direct {
		return nil, transport.ErrNoMapping.Error(), nil
	}
	cfg := &p.engine.cfg
	client, err := shm.Dial(p.life, holder, p.dialer.Writer, cfg.Security.Token, cfg.StallTimeout, cfg.Logger)
	switch {
	case errors.Is(err, shm.ErrUnavailable):
		return nil, err.Error(), nil
	case err != nil:
		return nil, "", err
	}
	return shmCarrier{client}, "the holder is on this host", nil
}

type shmCarrier struct{ *shm.Client }

func (shmCarrier) judge(err error) verdict {
	switch {
	case errors.Is(err, transport.ErrNoMapping):
		return retryWithout
	case errors.Is(err, shm.ErrUnavailable): // The holder may have restarted.
		return retryAnew
	}
	return keepRoute
}
