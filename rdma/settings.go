package rdma

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/mooncake/mooncake/internal/setting"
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
	// MaxRegionSize, if not 0, caps one registration further.
	MaxRegionSize int64
	// Discover, if set, overrides whether devices are found (true) or named (false).
	Discover *bool
	// Allowed, if not empty, limits the devices that are found to these.
	Allowed []string
	// PeerMemory, if set, allows only nvidia-peermem (true) or only dma-buf (false) for GPU memory.
	PeerMemory *bool
}

// ReadEnv applies MC_GID_INDEX, MC_IB_PORT, MC_MTU, MC_IB_TC, MC_MAX_MR_SIZE,
// MC_MS_AUTO_DISC, MC_MS_FILTERS and WITH_NVIDIA_PEERMEM.
// The lookup function is like os.LookupEnv.
func (s *Settings) ReadEnv(lookup func(string) (string, bool)) error {
	list := func(text string) ([]string, error) { return setting.ParseList(text), nil }
	return errors.Join(
		setting.FromEnv(lookup, "MC_GID_INDEX", optional(setting.ParseInt), &s.GIDIndex),
		setting.FromEnv(lookup, "MC_IB_PORT", setting.ParseInt, &s.Port),
		setting.FromEnv(lookup, "MC_MTU", setting.ParseInt, &s.MTU),
		setting.FromEnv(lookup, "MC_IB_TC", setting.ParseInt, &s.TrafficClass),
		setting.FromEnv(lookup, "MC_MAX_MR_SIZE", setting.ParseSize, &s.MaxRegionSize),
		setting.FromEnv(lookup, "MC_MS_AUTO_DISC", optional(setting.ParseBool), &s.Discover),
		setting.FromEnv(lookup, "WITH_NVIDIA_PEERMEM", optional(setting.ParseBool), &s.PeerMemory),
		setting.FromEnv(lookup, "MC_MS_FILTERS", list, &s.Allowed))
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
	case s.MaxRegionSize != 0 && s.MaxRegionSize < int64(os.Getpagesize()):
		return fmt.Errorf("the largest registration (MC_MAX_MR_SIZE) is %d bytes; give a page or more", s.MaxRegionSize)
	}
	return nil
}
