package compat

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/clienthttp"
	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/masterlink"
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
	beside          string // a mooncake_client, whose answer replaces client
	httpAddress     string
	localBufferSize int64
	fixedPort       bool // Mooncake then tries only once, and fails with another code
	tries           int
	ignored         []string
}

// A reader hands out settings by name. It goes on after an error, so that in the
// end it knows every name that was asked for, and which were not.
type reader struct {
	unread map[string]string
	known  []string
	err    error // the first
}

func (r *reader) refuse(err error) { r.err = cmp.Or(r.err, err) }

// text returns the first value that is not empty among a name and its aliases.
func (r *reader) text(names ...string) (value string) {
	r.known = append(r.known, names...)
	for _, name := range names {
		value = cmp.Or(value, strings.TrimSpace(r.unread[name]))
		delete(r.unread, name)
	}
	return value
}

func read[T any](r *reader, name, fallback string, parse func(string) (T, error)) T {
	value, err := parse(cmp.Or(r.text(name), fallback))
	if err != nil {
		r.refuse(fmt.Errorf("%s: %w", name, err))
	}
	return value
}

func (r *reader) size(name string) int64 {
	size := read(r, name, defaultSize, setting.ParseSize)
	if size > 0 && size < minSize {
		r.refuse(fmt.Errorf("%s is only %d bytes; add a unit, as in %dMB", name, size, size))
	}
	return size
}

// unknown lists the names that nobody asked for, each with a guess at what was meant.
func (r *reader) unknown() []string {
	names := slices.Sorted(maps.Keys(r.unread))
	for i, name := range names {
		if meant := setting.Suggest(name, r.known); meant != "" {
			names[i] = fmt.Sprintf("%s (did you mean %s?)", name, meant)
		}
	}
	return names
}

func parseSettings(way Way, pairs []string, host Host) (s settings, err error) {
	if len(pairs)%2 != 0 {
		return s, fmt.Errorf("the setting %q has no value; give a name and a value for each", pairs[len(pairs)-1])
	}
	r := &reader{unread: map[string]string{}}
	for pair := range slices.Chunk(pairs, 2) {
		// A file that was saved with a byte order mark leaves one on its first name.
		r.unread[setting.Name(strings.TrimPrefix(pair[0], "\ufeff"))] = pair[1]
	}
	switch way {
	case Joining:
		s.readPool(r, host)
		s.readOwn(r, host)
	case Embedding:
		s.client.Engine.Host = "127.0.0.1:0"
		s.readOwn(r, host)
	case Beside:
		if s.beside = r.text("client_server_address"); s.beside == "" {
			r.refuse(errors.New("client_server_address is empty; give the host:port of a mooncake_client"))
		}
	}
	if s.localBufferSize = r.size("local_buffer_size"); s.localBufferSize > maxLocalBufferSize {
		r.refuse(fmt.Errorf("local_buffer_size is above %s; check its unit", setting.FormatSize(maxLocalBufferSize)))
	}
	s.ignored = append(s.ignored, r.unknown()...)

	s.tries = defaultTries
	r.refuse(setting.FromEnv(host.Env, "MC_STORE_CLIENT_SETUP_RETRIES", setting.ParseInt, &s.tries))
	_, _, noPort := net.SplitHostPort(s.client.Engine.Host)
	if s.fixedPort = noPort == nil; s.fixedPort || s.tries == 0 {
		s.tries = 1
	}
	return s, r.err
}

// readPool reads where the pool is, and how its members reach each other.
func (s *settings) readPool(r *reader, host Host) {
	config := &s.client
	if config.Engine.Host = r.text("local_hostname"); config.Engine.Host == "" {
		r.refuse(errors.New("local_hostname is empty; give the address that peers reach this process at"))
	}
	masters := cmp.Or(r.text("master_server_addr", "master_server_address"), masterlink.DefaultAddress)
	if strings.Contains(masters, "://") {
		r.refuse(fmt.Errorf("master_server_addr is %q, but no outside service finds the leader here; "+
			"list the masters, as in a:50051,b:50051", masters))
	}
	config.Masters = setting.ParseList(masters)
	config.Engine.Protocol = strings.ToLower(cmp.Or(r.text("protocol"), "tcp"))
	if devices := r.text("rdma_devices", "device_name"); devices != "" {
		config.Engine.Devices = setting.ParseList(devices)
	}
	r.text("metadata_server", "ipc_socket_path") // The store needs neither.

	// Only the Python package knows of this name, so it is never suggested.
	text := r.text("engine_handle")
	if r.known = r.known[:len(r.known)-1]; text != "" {
		handle, err := strconv.ParseUint(text, 10, 64)
		if err == nil {
			config.SharedEngine, err = host.Engine(handle)
		}
		if err != nil {
			r.refuse(fmt.Errorf("engine: %w", err))
		}
	}
}

// readOwn reads what the store itself holds and serves.
func (s *settings) readOwn(r *reader, host Host) {
	s.client.Tenant = r.text("tenant_id")
	s.client.SegmentSize = r.size("global_segment_size")

	var err error
	s.client.DiskPath, err = disk.Folder(read(r, "enable_ssd_offload", "false", setting.ParseBool) && s.client.SegmentSize > 0,
		r.text("ssd_offload_path"), host.Env)
	r.refuse(err)

	port := read(r, "client_http_port", strconv.Itoa(clienthttp.DefaultPort), setting.ParseInt)
	if read(r, "enable_client_http_server", "false", setting.ParseBool) {
		if s.httpAddress = ":" + strconv.Itoa(port); port < 1 || port > math.MaxUint16 {
			r.refuse(fmt.Errorf("client_http_port is %d; give a port from 1 to %d", port, math.MaxUint16))
		}
	}
}
