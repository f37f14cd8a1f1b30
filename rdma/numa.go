package rdma

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mooncake/mooncake/segment"
	"github.com/mooncake/mooncake/transport"
)

// A segment's regions are shared out among the NUMA nodes that have NICs. Peers are told the node of each
// region and port, and prefer the holder's ports that are on the node of the bytes.

// nodeOf returns the first node that prefers a device by the topology, or else the one that the kernel gives. It may be -1.
func (t topology) nodeOf(device string, kernels int) int {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if number, ok := strings.CutPrefix(name, "cpu:"); ok && slices.Contains(t[name][0], device) {
			node, _ := strconv.Atoi(number) // readTopology has checked it.
			return node
		}
	}
	return kernels
}

// known returns nil for a node of -1.
func known(node int) *int {
	if node < 0 {
		return nil
	}
	return &node
}

// nodes has the node of each port in use that has one, in order. So a node with more ports gets more memory.
func (f *Fabric) nodes() (nodes []int) {
	for _, p := range f.ports {
		if state := p.state.Load(); state.up() && state.Node != nil {
			nodes = append(nodes, *state.Node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// place asks for each region of a segment to be on a node of the NICs. A small segment does not
// reach every node, so the first node differs from one segment to the next.
func (f *Fabric) place(s *segment.Segment) {
	nodes := f.nodes()
	if len(nodes) == 0 {
		return
	}
	step := max(segment.Chunk, int64(f.regionSize)/segment.Chunk*segment.Chunk)
	parts, first := (s.Size()+step-1)/step, int64(uint64(s.ID())%uint64(len(nodes)))
	for i := range parts {
		node := nodes[(first+i*int64(len(nodes))/parts)%int64(len(nodes))]
		if err := s.Prefer(i*step, min(step, s.Size()-i*step), node); err != nil {
			f.log.Info("cannot place a segment near its NICs, so its pages lie where they are first touched; a container needs SYS_NICE for that",
				"error", fmt.Errorf("node %d: %w", node, err))
			return
		}
	}
}

// commonNode returns the holder's node that has the start of every range, or nil.
func commonNode(remote map[transport.RegionID]regions, ranges []transport.Range) (node *int) {
	var last *region
	for i := range ranges {
		r := &ranges[i]
		if i > 0 && r.Region == ranges[i-1].Region && last.holds(r.Offset) {
			continue
		}
		if last = remote[r.Region].at(r.Offset); last == nil || last.Node == nil || node != nil && *node != *last.Node {
			return nil
		}
		node = last.Node
	}
	return node
}
