package rdma

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/verbs"
)

// Settings tunes the use of RDMA devices. The zero value works.
type Settings struct {
	// GIDIndex, if set, is the GID that every port uses. Otherwise the two ends of
	// each connection agree on one.
	GIDIndex *int
	// Port, if not 0, is the only port of each device to use.
	Port int
	// MTU, if not 0, caps the path MTU: 256, 512, 1024, 2048 or 4096.
	MTU int
	// TrafficClass is the DSCP and ECN byte of RoCE v2 packets.
	TrafficClass int
	// PartitionKeyIndex and ServiceLevel choose a partition and a class of service on InfiniBand.
	PartitionKeyIndex, ServiceLevel int
	// StrictOrdering turns PCIe relaxed ordering off.
	StrictOrdering bool
	// TopologyFile, if set, says which NICs to use for which memory; see docs/rdma.md.
	TopologyFile string
	// MaxRegionSize, if not 0, caps one registration further.
	MaxRegionSize int64
	// Discover, if set, overrides whether devices are found (true) or named (false).
	Discover *bool
	// Allowed, if not empty, limits the devices that are found to these.
	Allowed []string
	// PeerMemory, if set, allows only nvidia-peermem (true) or only dma-buf (false) for GPU memory.
	PeerMemory *bool

	// ncclGID stands in for GIDIndex on the ports that have it. It may have been set for other NICs than these.
	ncclGID *int
}

// ReadEnv applies the variables that docs/rdma.md lists, and WITH_NVIDIA_PEERMEM.
// The lookup function is like os.LookupEnv.
func (s *Settings) ReadEnv(lookup func(string) (string, bool)) error {
	list := func(text string) ([]string, error) { return setting.ParseList(text), nil }
	path := func(text string) (string, error) { return strings.TrimSpace(text), nil }
	// NCCL's variable may be set for NCCL alone, so a value that is no index, such as its -1, is not an error.
	if index := -1; setting.FromEnv(lookup, "NCCL_IB_GID_INDEX", setting.ParseInt, &index) == nil && index >= 0 {
		s.ncclGID = &index
	}
	var forEngines []string
	err := errors.Join(
		setting.FromEnv(lookup, "MC_GID_INDEX", optional(setting.ParseInt), &s.GIDIndex),
		setting.FromEnv(lookup, "MC_IB_PORT", setting.ParseInt, &s.Port),
		setting.FromEnv(lookup, "MC_MTU", setting.ParseInt, &s.MTU),
		setting.FromEnv(lookup, "MC_IB_TC", setting.ParseInt, &s.TrafficClass),
		setting.FromEnv(lookup, "MC_IB_SL", setting.ParseInt, &s.ServiceLevel),
		setting.FromEnv(lookup, "MC_PKEY_INDEX", setting.ParseInt, &s.PartitionKeyIndex),
		setting.FromEnv(lookup, "MC_IB_PCI_RELAXED_ORDERING", parseStrict, &s.StrictOrdering),
		setting.FromEnv(lookup, "MC_CUSTOM_TOPO_JSON", path, &s.TopologyFile),
		setting.FromEnv(lookup, "MC_MAX_MR_SIZE", setting.ParseSize, &s.MaxRegionSize),
		setting.FromEnv(lookup, "MC_MS_AUTO_DISC", optional(setting.ParseBool), &s.Discover),
		setting.FromEnv(lookup, "WITH_NVIDIA_PEERMEM", optional(setting.ParseBool), &s.PeerMemory),
		setting.FromEnv(lookup, "MC_MS_FILTERS", list, &s.Allowed),
		setting.FromEnv(lookup, "MC_TE_FILTERS", list, &forEngines))
	if len(forEngines) == 0 {
		return err
	}
	if len(s.Allowed) > 0 {
		forEngines = slices.DeleteFunc(forEngines, func(name string) bool { return !slices.Contains(s.Allowed, name) })
	}
	if len(forEngines) == 0 {
		return errors.Join(err, errors.New("MC_MS_FILTERS and MC_TE_FILTERS have no device in common; unset one of them"))
	}
	s.Allowed = forEngines
	return err
}

// parseStrict reads whether relaxed ordering is off. Mooncake's 2 means "if it is supported", as 1 does here.
func parseStrict(text string) (bool, error) {
	if strings.TrimSpace(text) == "2" {
		return false, nil
	}
	relaxed, err := setting.ParseBool(text)
	return !relaxed, err
}

// gidIndex returns the only one of a port's GIDs that may be used, or nil if all may.
func (s *Settings) gidIndex(gids []verbs.GID) *int {
	if s.GIDIndex == nil && addressesOf(gids, s.ncclGID) != nil {
		return s.ncclGID
	}
	return s.GIDIndex
}

func (s *Settings) open(name string) (verbs.Device, error) {
	return verbs.System.Open(name, verbs.Options{RelaxedOrdering: !s.StrictOrdering, PartitionKeyIndex: s.PartitionKeyIndex})
}

func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

func validMTU(mtu int) bool { return slices.Contains([]int{256, 512, 1024, 2048, 4096}, mtu) }

// Check refuses settings that no device could have.
func (s *Settings) Check() error {
	switch {
	case s.MTU != 0 && !validMTU(s.MTU):
		return fmt.Errorf("the MTU (MC_MTU) is %d; give 256, 512, 1024, 2048 or 4096", s.MTU)
	case s.TrafficClass < 0 || s.TrafficClass > 255:
		return fmt.Errorf("the traffic class (MC_IB_TC) is %d; give 0 to 255", s.TrafficClass)
	case s.ServiceLevel < 0 || s.ServiceLevel > 15:
		return fmt.Errorf("the service level (MC_IB_SL) is %d; give 0 to 15", s.ServiceLevel)
	case s.PartitionKeyIndex < 0 || s.PartitionKeyIndex > math.MaxUint16:
		return fmt.Errorf("the partition key's index (MC_PKEY_INDEX) is %d; give 0 to 65535", s.PartitionKeyIndex)
	case s.MaxRegionSize != 0 && s.MaxRegionSize < int64(os.Getpagesize()):
		return fmt.Errorf("the largest registration (MC_MAX_MR_SIZE) is %d bytes; give a page or more", s.MaxRegionSize)
	}
	return nil
}
