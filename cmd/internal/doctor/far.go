package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/sys"
)

// This file is one host's end of the check between two hosts. pairs.go has the check.

// manifest is what a serving host tells the other, in the first buffer of its witness.
type manifest struct {
	// Findings are about the serving host itself.
	Findings []Finding
	// NICs has the address of an engine for each NIC.
	NICs    []farNIC
	Buffers []farBuffer
	// RegionSize is where the buffers' first regions end, at the latest.
	RegionSize uint64
}

type farNIC struct{ Name, Address string }

type farBuffer struct {
	Name string
	engine.Buffer
}

// station is a host's large buffers, with an engine for each NIC and a witness that uses TCP.
type station struct {
	witness *engine.Transfers
	nics    []string
	engines []*engine.Transfers // of nics
	buffers []buffer            // host memory first
}

// openStation reports what goes wrong. It returns nil if nothing is left to check.
func (d *doctor) openStation(ctx context.Context, address string) (s *station) {
	var system unix.Utsname
	_ = unix.Uname(&system) // It fails only for a bad pointer.
	d.on("host", "").ok("version %s on Linux %s", sys.Version, unix.ByteSliceToString(system.Release[:]))
	if len(d.nics) == 0 {
		d.on("pair", "").fail("mend RDMA as above, and give the protocol rdma", "this host has no NIC to check")
		return nil
	}
	host, err := unix.Mmap(-1, 0, int(d.Span), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		d.on("memory", "").fail("lower --span", "cannot allocate %s: %v", size(d.Span), err)
		return nil
	}
	_ = unix.Madvise(host, unix.MADV_HUGEPAGE) // Some NICs take only a few GiB of small pages, and say so if that matters.
	s = &station{buffers: append([]buffer{{name: "host memory", bytes: host, free: func() { _ = unix.Munmap(host) }}}, d.openGPUs(d.Span, "--span")...)}
	if s.witness, err = d.openTransfers(ctx, address, ""); err != nil {
		d.on("pair", "").fail("give --serve an address of this host, with a free port", "%v", err)
		s.close()
		return nil
	}
	name, _, _ := net.SplitHostPort(s.witness.Name())
	for _, nic := range d.nics {
		t, err := d.openTransfers(ctx, name, nic)
		for i := 0; i < len(s.buffers) && err == nil; i++ {
			if err = t.Register(s.buffers[i].bytes); err != nil {
				_ = t.Close()
			}
		}
		if err != nil {
			d.on("pair", nic).fail(pathCures[engine.PathRDMA], "%v", err)
			continue
		}
		s.nics, s.engines = append(s.nics, nic), append(s.engines, t)
	}
	return s
}

// openTransfers opens an engine that uses only that NIC, or without one only TCP.
func (d *doctor) openTransfers(ctx context.Context, address, nic string) (*engine.Transfers, error) {
	config := d.Client.Engine
	config.Host, config.MinPort, config.MaxPort, config.Protocol, config.Force = address, 0, 0, "tcp", engine.PathTCP
	if nic != "" {
		config.Force, config.Devices, config.RDMA.Discover = engine.PathRDMA, []string{nic}, nil
	}
	return engine.OpenTransfers(ctx, engine.TransferConfig{Engine: config})
}

func (s *station) close() {
	for _, t := range slices.Concat(s.engines, []*engine.Transfers{s.witness}) {
		if t != nil {
			_ = t.Close()
		}
	}
	for _, b := range s.buffers {
		b.free()
	}
}

// serve waits for other hosts' checks until ctx ends. The findings so far go into their reports.
func (d *doctor) serve(ctx context.Context, findings *[]Finding) {
	s := d.openStation(ctx, d.Serve)
	if s == nil {
		return
	}
	defer s.close()
	m := manifest{Findings: *findings, RegionSize: d.regionSize}
	for i, t := range s.engines {
		m.NICs = append(m.NICs, farNIC{s.nics[i], t.Name()})
	}
	for _, b := range s.buffers {
		m.Buffers = append(m.Buffers, farBuffer{b.name, engine.Buffer{Address: uint64(gpu.Address(b.bytes)), Length: uint64(len(b.bytes))}})
	}
	text, err := json.Marshal(m)
	err = errors.Join(err, s.witness.Register(text))
	for _, b := range s.buffers {
		err = errors.Join(err, s.witness.Register(b.bytes))
	}
	if err != nil {
		d.on("pair", "").fail("lower --span", "%v", err)
		return
	}
	d.on("pair", "").ok("serving until interrupted; on another host, run mooncakectl doctor --target=%s", s.witness.Name())
	<-ctx.Done()
}

const maxManifest = 1 << 20

func readManifest(ctx context.Context, witness *engine.Transfers, target string) (m manifest, err error) {
	buffers, err := witness.Buffers(ctx, target)
	if err != nil {
		return m, err
	}
	// Nothing is written to a peer that has not shown itself to be a doctor.
	notDoctor := fmt.Errorf("%s is no doctor", target)
	if len(buffers) < 2 || buffers[0].Length > maxManifest {
		return m, notDoctor
	}
	text := make([]byte, buffers[0].Length)
	if err := witness.Read(ctx, target, []engine.Piece{{Local: text, Remote: buffers[0].Address}}); err != nil {
		return m, err
	}
	if json.Unmarshal(text, &m) != nil || !slices.EqualFunc(m.Buffers, buffers[1:], func(a farBuffer, b engine.Buffer) bool { return a.Buffer == b }) {
		return m, notDoctor
	}
	return m, nil
}
