package doctor

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"strings"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/security"
	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
	"github.com/mooncake/mooncake/transport/staging"
)

const (
	// margin lies before and after the pattern, and must stay as it is. It is odd, so
	// that the regions of the two sides end at different places.
	margin = 4099
	// regions is about how many the pattern is cut into for RDMA.
	regions = 7
	passes  = 2
)

// buffer is a caller's memory of one kind.
type buffer struct {
	name   string
	bytes  []byte
	device *gpu.Device // nil for host memory
	free   func()
}

// exchange copies from host to the buffer (Read) or back (Write), over no path.
func (b buffer) exchange(op transport.Op, host []byte) error {
	switch {
	case b.device != nil:
		return staging.CopyDevice(b.device, nil)(op, host, []transport.Range{{Local: b.bytes}})
	case op == transport.Read:
		copy(b.bytes, host)
	default:
		copy(host, b.bytes)
	}
	return nil
}

// trial is a path on this host to be tried.
type trial struct {
	path engine.Path
	nic  string
}

// checkHost moves the pattern between each kind of memory and a segment of its own, over each path.
func (d *doctor) checkHost(ctx context.Context) {
	memory := d.newSegment()
	if memory == nil {
		return
	}
	defer memory.Close()
	gpus := d.openGPUs(d.Size, "--size")
	for _, b := range gpus {
		defer b.free()
	}
	buffers := append([]buffer{{name: "host memory", bytes: make([]byte, d.Size)}}, gpus...)
	trials := []trial{{path: engine.PathOwn}, {path: engine.PathSharedMemory}, {path: engine.PathTCP}}
	for _, nic := range d.nics {
		trials = append(trials, trial{engine.PathRDMA, nic})
	}
	scratch := make([]byte, memory.Size())
	for _, trial := range trials {
		if ctx.Err() == nil {
			d.try(ctx, trial, memory, buffers, scratch)
		}
	}
}

// engineFor returns the settings of both ends of a trial.
func (d *doctor) engineFor(trial trial) engine.Config {
	config := d.Client.Engine
	config.Host, config.Bind, config.Protocol, config.Force = "127.0.0.1:0", "", "tcp", ""
	// A client may have no certificate to serve with, and none is made out to this address.
	config.Security = security.Config{Token: rand.Text()}
	switch trial.path {
	case engine.PathTCP:
		config.Force = trial.path
	case engine.PathRDMA:
		page := int64(os.Getpagesize())
		small := d.Size / regions / page * page
		config.Force, config.Devices, config.RDMA.Discover = trial.path, []string{trial.nic}, nil
		config.RDMA.MaxRegionSize = min(small, cmp.Or(config.RDMA.MaxRegionSize, small))
	}
	return config
}

func (d *doctor) try(ctx context.Context, trial trial, memory *segment.Segment, buffers []buffer, scratch []byte) {
	config, way := d.engineFor(trial), strings.TrimSpace(string(trial.path)+" "+trial.nic)
	t := d.on("pattern", way)
	t.path = trial.path
	holder, err := engine.New(config)
	if err != nil {
		t.moved("", rates{}, err)
		return
	}
	defer holder.Close()
	caller := holder
	if err = holder.Expose(memory); err == nil && trial.path != engine.PathOwn {
		caller, err = engine.New(config)
	}
	if err != nil {
		t.moved("", rates{}, err)
		return
	}
	defer caller.Close()
	peer := caller.Peer(holder.Addr(), transport.Writer{Cluster: transport.NewID(), Session: 1})
	if path, why, err := peer.Route(ctx); err != nil {
		t.moved("", rates{}, err)
		return
	} else if path != trial.path {
		t.warn(sharedMemoryCure, "the path is %s instead: %s", path, why)
		return
	}
	what := size(d.Size) + " are right"
	if trial.path == engine.PathRDMA {
		what += ", across regions of " + size(config.RDMA.MaxRegionSize)
	}
	for _, b := range buffers {
		t.subject = way + ", " + b.name
		var r rates
		err := caller.Register(b.bytes)
		for pass := 0; pass < passes && err == nil; pass++ {
			err = roundTrip(ctx, peer, memory, b, scratch, &r)
		}
		t.moved(what, r, err)
	}
}

// mover is the part of *engine.Peer that roundTrip calls. Tests replace it to do damage.
type mover interface {
	Write(context.Context, []transport.Range) error
	Read(context.Context, []transport.Range) error
}

// roundTrip checks each direction against the segment's own memory. Reading back
// what was written would miss a path that makes the same mistake both ways.
func roundTrip(ctx context.Context, peer mover, memory *segment.Segment, b buffer, scratch []byte, r *rates) error {
	n, theirs := len(b.bytes), memory.Bytes()
	// The last slices are small and uneven, since paths treat those differently.
	var ranges []transport.Range
	for start, length := 0, n-n/16; start < n; start, length = start+length, n/1024+1 {
		ranges = append(ranges, transport.Range{Region: memory.ID(), Offset: uint64(margin + start), Local: b.bytes[start:min(n, start+length)]})
	}

	fill(theirs)
	copy(scratch, theirs)
	fill(scratch[margin:][:n])
	if err := b.exchange(transport.Read, scratch[margin:][:n]); err != nil {
		return err
	}
	if err := timed(&r.write, n, func() error { return peer.Write(ctx, ranges) }); err != nil {
		return err
	}
	if err := compare("in the segment after a write", theirs, scratch); err != nil {
		return err
	}

	fill(theirs)
	if err := timed(&r.read, n, func() error { return peer.Read(ctx, ranges) }); err != nil {
		return err
	}
	if err := b.exchange(transport.Write, scratch[:n]); err != nil {
		return err
	}
	return compare("in the buffer after a read", scratch[:n], theirs[margin:][:n])
}
