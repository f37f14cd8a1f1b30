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
	"time"

	"github.com/mooncake/mooncake/cmd/internal/holder/holderconf"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/setting"
)

const (
	defaultSize  = 16 << 20
	defaultTries = 20
	// A smaller size other than 0 has surely lost its unit.
	minSize            = 1 << 10
	maxLocalBufferSize = 1 << 40
)

type settings struct {
	holderconf.Options
	beside          string // the address of a mooncake_client, whose answer replaces Config
	localBufferSize int64
	fixedPort       bool // the host names a port; Mooncake then tries only once, and fails with another code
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

// read parses a setting into a field of a type that holderconf.Setting lists. If the
// setting is absent or empty, the field keeps its default.
func (r *reader) read(into any, names ...string) {
	text := r.text(names...)
	if text == "" {
		return
	}
	var err error
	switch into := into.(type) {
	case *string:
		*into = text
	case *[]string:
		*into = setting.ParseList(text)
	case *bool:
		*into, err = setting.ParseBool(text)
	case *int:
		*into, err = setting.ParseInt(text)
	case *int64:
		if *into, err = setting.ParseSize(text); *into > 0 && *into < minSize {
			r.refuse(fmt.Errorf("%s is only %d bytes; add a unit, as in %[2]dMB", names[0], *into))
		}
	case *holderconf.Port:
		*(*int)(into), err = setting.ParseInt(text) // Its range matters only if it is used.
	case *time.Duration:
		*into, err = setting.ParseDuration(text, time.Second)
	default:
		panic(fmt.Sprintf("no setting takes a %T, as %s needs", into, names[0]))
	}
	if err != nil {
		r.refuse(fmt.Errorf("%s: %w", names[0], err))
	}
}

// readAll reads the holder's settings of one scope.
func (r *reader) readAll(table []holderconf.Setting, scope holderconf.Scope) {
	for _, s := range table {
		switch {
		case s.Scope != scope:
		case s.Alias != "":
			r.read(s.Into, s.Alias, s.Name)
		default:
			r.read(s.Into, s.Name)
		}
	}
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
	s.Options, s.localBufferSize = holderconf.Defaults(defaultSize), defaultSize
	switch way {
	case Joining:
		s.readPool(r, host)
		s.readOwn(r, host)
	case Embedding:
		s.Engine.Host = "127.0.0.1:0"
		s.readOwn(r, host)
	case Beside:
		if s.beside = r.text("client_server_address"); s.beside == "" {
			r.refuse(errors.New("client_server_address is empty; give the host:port of a mooncake_client"))
		}
	}
	if r.read(&s.localBufferSize, "local_buffer_size"); s.localBufferSize > maxLocalBufferSize {
		r.refuse(fmt.Errorf("local_buffer_size is above %s; check its unit", setting.FormatSize(maxLocalBufferSize)))
	}
	s.ignored = append(s.ignored, r.unknown()...)

	s.tries = defaultTries
	r.refuse(setting.FromEnv(host.Env, "MC_STORE_CLIENT_SETUP_RETRIES", setting.ParseInt, &s.tries))
	_, _, noPort := net.SplitHostPort(s.Engine.Host)
	if s.fixedPort = noPort == nil; s.fixedPort || s.tries == 0 {
		s.tries = 1
	}
	return s, r.err
}

// readPool reads where the pool is, and how its members reach each other.
func (s *settings) readPool(r *reader, host Host) {
	s.Engine.Host, s.Masters = "", []string{masterlink.DefaultAddress}
	r.readAll(s.Table(), holderconf.Pool)
	if s.Engine.Host == "" {
		r.refuse(errors.New("local_hostname is empty; give the address that peers reach this process at"))
	}
	if masters := strings.Join(s.Masters, ","); strings.Contains(masters, "://") {
		r.refuse(fmt.Errorf("master_server_addr is %q, but no outside service finds the leader here; "+
			"list the masters, as in a:50051,b:50051", masters))
	}
	r.text("metadata_server", "ipc_socket_path") // The store needs neither.

	// Only the Python package knows of this name, so it is never suggested.
	text := r.text("engine_handle")
	if r.known = r.known[:len(r.known)-1]; text != "" {
		handle, err := strconv.ParseUint(text, 10, 64)
		if err == nil {
			s.SharedEngine, err = host.Engine(handle)
		}
		if err != nil {
			r.refuse(fmt.Errorf("engine: %w", err))
		}
	}
}

// readOwn reads what the store itself holds and serves.
func (s *settings) readOwn(r *reader, host Host) {
	r.readAll(s.Table(), holderconf.Own)
	r.refuse(s.ChooseDisk(host.Env))
	if s.HTTP && (s.HTTPPort < 1 || s.HTTPPort > math.MaxUint16) {
		r.refuse(fmt.Errorf("client_http_port is %d; give a port from 1 to %d", s.HTTPPort, math.MaxUint16))
	}
}
