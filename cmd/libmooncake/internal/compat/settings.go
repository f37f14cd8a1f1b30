package compat

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/setting"
)

const (
	defaultSize  = "16MB"
	defaultTries = 20
	// A smaller size other than 0 has surely lost its unit.
	minSize            = 1 << 10
	maxLocalBufferSize = 1 << 40
)

type settings struct {
	client          client.Config
	localBufferSize int64
	fixedPort       bool // Mooncake then tries only once, and fails with another code
	tries           int
	ignored         []string
}

// unread holds the settings that have not been taken yet.
type unread map[string]string

// take returns the first value that is not empty among a name and its aliases.
func (u unread) take(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, strings.TrimSpace(u[name]))
		delete(u, name)
	}
	return value
}

func (u unread) takeSize(name string) (int64, error) {
	size, err := setting.ParseSize(cmp.Or(u.take(name), defaultSize))
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s: %w", name, err)
	case size > 0 && size < minSize:
		return 0, fmt.Errorf("%s is only %d bytes; add a unit, as in %dMB", name, size, size)
	}
	return size, nil
}

func parseSettings(pairs []string, env setting.Env) (s settings, err error) {
	if len(pairs)%2 != 0 {
		return s, fmt.Errorf("the setting %q has no value; give a name and a value for each", pairs[len(pairs)-1])
	}
	u := unread{}
	for pair := range slices.Chunk(pairs, 2) {
		u[pair[0]] = pair[1]
	}

	cfg := &s.client
	if cfg.Engine.Host = u.take("local_hostname"); cfg.Engine.Host == "" {
		return s, errors.New("local_hostname is empty; give the address that peers reach this process at")
	}
	masters := u.take("master_server_addr", "master_server_address")
	if strings.Contains(masters, "://") {
		return s, fmt.Errorf("master_server_addr is %q, but no outside service finds the leader here; "+
			"list the masters, as in a:50051,b:50051", masters)
	}
	cfg.Masters = setting.ParseList(masters)
	cfg.Tenant = u.take("tenant_id")
	cfg.Engine.Protocol = cmp.Or(u.take("protocol"), "tcp")
	if devices := u.take("rdma_devices", "device_name"); devices != "" {
		cfg.Engine.Devices = setting.ParseList(devices)
	}
	if cfg.SegmentSize, err = u.takeSize("global_segment_size"); err != nil {
		return s, err
	}
	if s.localBufferSize, err = u.takeSize("local_buffer_size"); err != nil {
		return s, err
	}
	if s.localBufferSize > maxLocalBufferSize {
		return s, fmt.Errorf("local_buffer_size is above %s; check its unit", setting.FormatSize(maxLocalBufferSize))
	}

	// The store needs no metadata service, and the rest only qualify the switches below.
	u.take("metadata_server", "ipc_socket_path", "ssd_offload_path", "client_http_port")
	for _, name := range []string{"enable_ssd_offload", "enable_client_http_server"} {
		on, err := setting.ParseBool(cmp.Or(u.take(name), "false"))
		if err != nil {
			return s, fmt.Errorf("%s: %w", name, err)
		}
		if on {
			s.ignored = append(s.ignored, name)
		}
	}
	s.ignored = append(s.ignored, slices.Sorted(maps.Keys(u))...)

	s.tries = defaultTries
	if err := setting.FromEnv(env, "MC_STORE_CLIENT_SETUP_RETRIES", setting.ParseInt, &s.tries); err != nil {
		return s, err
	}
	_, _, noPort := net.SplitHostPort(cfg.Engine.Host)
	if s.fixedPort = noPort == nil; s.fixedPort || s.tries == 0 {
		s.tries = 1
	}
	err = cfg.ReadEnv(env)
	return s, err
}
