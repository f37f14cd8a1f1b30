package doctor

import (
	"context"
	"net"
	"slices"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

const (
	tenant           = "mooncakectl-doctor"
	sharedMemoryCure = "run clients and holders as one user and in one network namespace, and let them open Unix sockets"
	addressCure      = "start the holder with a --host (or local_hostname) that every client can reach, and open that port in firewalls"
)

// visitor is a client with no segment, whose paths are chosen in one way.
type visitor struct {
	*client.Client
	engine *engine.Engine
	routes []client.Route
}

// passage is one path to one holder.
type passage struct {
	*visitor
	path engine.Path
}

func (v *visitor) routeTo(segment string) (route client.Route, listed bool) {
	if i := slices.IndexFunc(v.routes, func(r client.Route) bool { return r.Segment == segment }); i >= 0 {
		return v.routes[i], true
	}
	return route, false
}

func (v *visitor) close() {
	if v.Client != nil {
		_ = v.Close()
	}
	_ = v.engine.Close()
}

func (d *doctor) visit(ctx context.Context, force engine.Path) (_ *visitor, err error) {
	v, config := &visitor{}, d.Client
	config.Engine.Host, config.Engine.Force = "127.0.0.1:0", force
	if v.engine, err = engine.New(config.Engine); err != nil {
		return nil, err
	}
	// A checksum would slow the rates, and turn wrong bytes into a miss.
	config.SharedEngine, config.Tenant, config.Checksum = v.engine, tenant, false
	if v.Client, err = client.Open(ctx, config); err == nil {
		v.routes, err = v.Routes(ctx)
	}
	if err != nil {
		v.close()
		return nil, err
	}
	return v, nil
}

func (d *doctor) checkCluster(ctx context.Context) {
	link := d.link()
	defer link.Close()
	if !d.checkMasters(ctx, link) {
		return
	}
	t := d.on("holder", "")
	segments, err := mounted(ctx, link)
	if err != nil {
		t.fail("read the master's log, and run this again", "cannot list the segments: %v", err)
		return
	} else if len(segments) == 0 {
		t.fail("start a mooncake_client, or give an engine a global_segment_size", "no segment is mounted, so every put fails")
		return
	}
	// The first chooses as this host's clients do.
	forces := []engine.Path{d.Client.Engine.Force, engine.PathTCP}
	if len(d.nics) > 0 {
		forces = slices.Insert(forces, 1, engine.PathRDMA)
	}
	var visitors []*visitor
	for _, force := range slices.Compact(forces) {
		v, err := d.visit(ctx, force)
		if err != nil {
			t.fail("mend what has failed above, or check with --protocol=tcp", "a client cannot join: %v", err)
			return
		}
		defer v.close()
		visitors = append(visitors, v)
	}
	p := &prober{doctor: d, link: link, run: transport.NewID()}
	for _, s := range segments {
		d.checkAddress(s, segments)
		if passages := d.checkRoutes(s, visitors); len(passages) > 0 && ctx.Err() == nil {
			p.probe(ctx, s, passages)
		}
	}
}

// mounted lists the segments with their regions, which only a session is told.
func mounted(ctx context.Context, link *masterlink.Caller) (segments []*wire.Segment, err error) {
	var session *wire.Session
	open := &wire.OpenSessionRequest{Nonce: transport.NewID(), Tenant: tenant, Name: tenant}
	err = link.Control(ctx, func(ctx context.Context, master wire.ControlClient) (err error) {
		session, err = master.OpenSession(ctx, open)
		return err
	})
	if err != nil {
		return nil, err
	}
	reply, err := link.Heartbeat(ctx, &wire.HeartbeatRequest{Session: session})
	// A session that is not closed expires.
	_ = link.Control(context.WithoutCancel(ctx), func(ctx context.Context, master wire.ControlClient) error {
		_, err := master.CloseSession(ctx, session)
		return err
	})
	return reply.GetTopology().GetSegments(), err
}

func isLoopback(address string) bool {
	name, _, _ := net.SplitHostPort(address)
	return name == "localhost" || net.ParseIP(name).IsLoopback()
}

func isHere(s *wire.Segment) bool {
	here, _ := sys.BootID()
	return s.Host == here
}

// checkAddress finds an address that works from here, and cannot from other hosts.
func (d *doctor) checkAddress(s *wire.Segment, all []*wire.Segment) {
	spread := !isHere(s) || slices.ContainsFunc(all, func(other *wire.Segment) bool { return other.Host != s.Host })
	switch t := d.on("address", s.Address); {
	case !isLoopback(s.Address):
	case spread:
		t.fail(addressCure, "the holder advertises a loopback address, and the cluster has other hosts")
	case !isLoopback(d.Client.Masters[0]):
		t.warn(addressCure, "the holder advertises a loopback address, which serves only its own host")
	}
}

// checkRoutes reports the path that a holder gets, and returns every one that leads to it.
func (d *doctor) checkRoutes(s *wire.Segment, visitors []*visitor) (passages []passage) {
	t := d.on("holder", s.Address)
	route, listed := visitors[0].routeTo(s.Address)
	t.path = route.Path
	const detail = "path %s, because %s"
	switch chosen := d.Client.Engine.Force == ""; {
	case !listed:
		t.skip("it has been unmounted meanwhile")
	case route.Err != nil && !chosen:
		t.fail("unset MC_FORCE_TCP and MC_FORCE_RDMA, or "+addressCure, "%v", route.Err)
	case route.Err != nil:
		t.fail(addressCure, "its advertised address cannot be reached: %v", route.Err)
	case route.Path == engine.PathTCP && !chosen && (isHere(s) || len(d.nics) > 0):
		t.warn("unset MC_FORCE_TCP", detail, route.Path, route.Why)
	case route.Path != engine.PathSharedMemory && chosen && isHere(s):
		t.warn(sharedMemoryCure, "it is on this host, yet gets the "+detail, route.Path, route.Why)
	case route.Path == engine.PathTCP && len(d.nics) > 0:
		t.warn("give the holder the protocol rdma, and run the doctor on its host; if it has that, "+pathCures[engine.PathRDMA],
			detail, route.Path, route.Why)
	default:
		t.ok(detail, route.Path, route.Why)
	}
	for _, v := range visitors {
		switch other, listed := v.routeTo(s.Address); {
		case !listed || slices.ContainsFunc(passages, func(p passage) bool { return p.path == other.Path }):
		case other.Err == nil:
			passages = append(passages, passage{v, other.Path})
		case route.Err == nil && route.Path != engine.PathTCP: // Otherwise the finding above has said why.
			d.on("holder", s.Address).warn("give the holder the protocol rdma, and run the doctor on its host",
				"clients on other hosts may get TCP: %v", other.Err)
		}
	}
	return passages
}
