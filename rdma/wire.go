package rdma

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/transport"
)

// After the link's hello, the caller sends requests and the holder answers each,
// as lines of JSON. They are few: only a new queue pair or region needs one.
//
// A caller has one request open at a time, with one exception. Connecting a queue
// pair can block for seconds, so a holder that says TakesTags lets the caller tag
// each connect. It answers those as they finish, and other requests meanwhile.

const (
	maxLine = 16 << 20
	// probeSize fills a packet of any MTU, so that a probe finds a path that drops large ones.
	probeSize = 4096
	// maxPerLink bounds the queue pairs of one link.
	maxPerLink = 128
	// psnMask keeps the 24 bits of a packet sequence number.
	psnMask = 1<<24 - 1
	// maxReads is the most that the field for open reads can hold.
	maxReads = 255
)

// request with no field set asks for the holder's ports.
type request struct {
	// Tag, if not 0, is repeated in the answer.
	Tag      uint64              `json:"tag,omitempty"`
	Describe *transport.RegionID `json:"describe,omitempty"`
	Connect  *offer              `json:"connect,omitempty"`
	// Release asks the holder to destroy a queue pair that the caller could not use. A holder
	// of release 0.1.0 answers with its ports instead, and keeps it until the link ends.
	Release *targetID `json:"release,omitempty"`
}

// targetID names one of the holder's queue pairs.
type targetID struct {
	Port   int    `json:"port"`
	Number uint32 `json:"number"`
}

// offer is one end of a queue pair. The caller has settled the terms from the
// holder's ports; the holder checks them and answers with its own end.
type offer struct {
	HolderPort int         `json:"holder_port"`
	Kind       addressKind `json:"kind"`
	MTU        int         `json:"mtu"`
	Reads      int         `json:"reads"`
	End        end         `json:"end"`
	// HolderGID is the address that the holder is to use. Without it, that is its first of the kind.
	HolderGID netip.Addr `json:"holder_gid,omitzero"`
	// Global is set if either port needs a global route header.
	Global bool `json:"global,omitempty"`
}

type end struct {
	GID    netip.Addr `json:"gid"`
	LID    uint16     `json:"lid"`
	Number uint32     `json:"number"`
	PSN    uint32     `json:"psn"`
}

type answer struct {
	Tag     uint64           `json:"tag,omitempty"`
	Status  transport.Status `json:"status,omitempty"`
	Failure string           `json:"failure,omitempty"`

	Ports     []*portState `json:"ports,omitempty"`
	MayWrite  bool         `json:"may_write,omitempty"`
	TakesTags bool         `json:"takes_tags,omitempty"`
	// Regions is the memory that was asked about or, beside Ports, the page to probe.
	Regions regions `json:"regions,omitempty"`
	End     *end    `json:"end,omitempty"`
}

func send(w io.Writer, message any) error { return json.NewEncoder(w).Encode(message) }

func newReceiver(r io.Reader) func(message any) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	return func(message any) error {
		if !lines.Scan() {
			return errors.Join(io.EOF, lines.Err())
		}
		return json.Unmarshal(lines.Bytes(), message)
	}
}

// check refuses regions that leave a gap or lack a key, which the planner relies on.
func (rs regions) check(ports []*portState) error {
	var next uint64
	for _, r := range rs {
		lacksKey := func(p *portState) bool { return p.Device < 0 || p.Device >= len(r.Keys) }
		if r.Start != next || r.Start+r.Length <= r.Start || slices.ContainsFunc(ports, lacksKey) {
			return errors.New("the holder's regions are malformed; run the same release on both")
		}
		next += r.Length
	}
	if next == 0 {
		return errors.New("the holder has not registered that memory")
	}
	return nil
}

func (rs regions) size() uint64 { return rs[len(rs)-1].Start + rs[len(rs)-1].Length }

// newEnd describes our end. A random first sequence number keeps the packets of
// an earlier queue pair with this number out.
func newEnd(q verbs.QueuePair, state *portState, at address) end {
	return end{GID: at.GID, LID: state.LID, Number: q.Number(), PSN: rand.Uint32() & psnMask}
}

// path is the way from our end to theirs, on the offer's terms. The NIC's seven
// retries together take about half of the stall timeout.
func (o *offer) path(settings *Settings, at address, ours, theirs end, stall time.Duration) verbs.Path {
	otherSubnet := [8]byte(ours.GID.AsSlice()) != [8]byte(new(theirs.GID.As16())[:])
	return verbs.Path{
		GIDIndex: at.index, Global: o.Global || at.Kind != infiniBand || otherSubnet,
		RemoteGID: theirs.GID, RemoteLID: theirs.LID, RemoteNumber: theirs.Number, PSN: ours.PSN, RemotePSN: theirs.PSN,
		MTU: o.MTU, TrafficClass: settings.TrafficClass, ServiceLevel: settings.ServiceLevel, AckTimeout: min(stall/8, time.Second),
	}
}

func (o *offer) check(state *portState) (address, error) {
	i := slices.IndexFunc(state.Addresses, func(a address) bool { return a.Kind == o.Kind && (a.GID == o.HolderGID || !o.HolderGID.IsValid()) })
	if i < 0 || !validMTU(o.MTU) || o.MTU > state.MTU || o.Reads < 1 || o.Reads > min(maxReads, state.ReadsIn) {
		return address{}, fmt.Errorf("its port %s is down or has changed", state.Name)
	}
	return state.Addresses[i], nil
}
