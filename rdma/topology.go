package rdma

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mooncake/mooncake/internal/gpu"
	"github.com/mooncake/mooncake/internal/setting"
)

// topology is the user's word on which NICs serve which memory. For a location such as "cpu:0" or
// "cuda:1" it has the preferred NICs, and then the others.
type topology map[string][][]string

var location = regexp.MustCompile(`^(cpu|cuda|hip):(0|[1-9]\d{0,3})$`)

// readTopology returns nil if there is no path.
func readTopology(path string) (t topology, err error) {
	if path == "" {
		return nil, nil
	}
	text, err := setting.ReadText(path)
	if err == nil {
		err = json.Unmarshal([]byte(text), &t)
	}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if err == nil && (!location.MatchString(name) || len(t[name]) != 2) {
			err = fmt.Errorf("%q is not a location with two lists", name)
		}
	}
	if err == nil && len(t.devices()) == 0 {
		err = errors.New("it names no device")
	}
	if err != nil {
		return nil, fmt.Errorf(`the topology file %s (MC_CUSTOM_TOPO_JSON): %w; write it as {"cpu:0": [["mlx5_0"], ["mlx5_1"]]}`, path, err)
	}
	return t, nil
}

// devices lists every NIC that is named, once.
func (t topology) devices() (names []string) {
	for _, lists := range t {
		names = append(names, slices.Concat(lists...)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ranking has a score for each of the engine's ports, and a transfer uses the best that work. With
// nil all are equal.
type ranking []int

func (r ranking) of(port int) int {
	if r == nil {
		return 0
	}
	return r[port]
}

// rank ranks the ports for some memory, by the topology if that has one of its names, and otherwise by the host's layout.
func (f *Fabric) rank(memory Place, names ...string) ranking {
	scores := make(ranking, len(f.ports))
	listed := slices.ContainsFunc(names, func(name string) bool { return f.topology[name] != nil })
	for i, p := range f.ports {
		if !listed {
			scores[i] = nearness(p.place, memory)
		}
		for _, name := range names {
			for at, list := range f.topology[name] {
				if slices.Contains(list, p.device.Name()) {
					scores[i] = max(scores[i], 2-at)
				}
			}
		}
	}
	return scores
}

// rankForHost gives memory that lies on several nodes the NICs of all nodes.
func (f *Fabric) rankForHost(address, length uint64) ranking {
	place := placeOfMemory(address, length)
	if place.Node >= 0 {
		return f.rank(place, fmt.Sprint("cpu:", place.Node))
	}
	return f.rank(place, slices.DeleteFunc(slices.Collect(maps.Keys(f.topology)), func(name string) bool { return !strings.HasPrefix(name, "cpu:") })...)
}

func (f *Fabric) rankForGPU(d *gpu.Device) ranking {
	return f.rank(placeOf(filepath.Join("/sys/bus/pci/devices", d.PCIAddress())), fmt.Sprint("cuda:", d.Ordinal), fmt.Sprint("hip:", d.Ordinal))
}
