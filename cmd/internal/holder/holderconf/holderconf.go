// Package holderconf lists a holder's settings. The flags of mooncake_client, the
// flags, file keys and variables of mc_store_rest_server, and the settings of
// libmooncake's setup all come from its one table.
//
// It is apart from package holder so that the library links no command-line code.
package holderconf

import (
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/endpoint"
	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/setting"
)

// Options holds a holder's settings. Start from Defaults.
type Options struct {
	client.Config
	// Grace is the time for the drain.
	Grace time.Duration
	// HTTP serves the client's routes on HTTPPort of Engine.Bind, or else of every address.
	HTTP     bool
	HTTPPort Port
	// Offload turns the disk tier on.
	Offload bool
}

// A Port is the number of a TCP port.
type Port int

// Defaults returns the settings of a holder of size bytes.
func Defaults(size int64) Options {
	o := Options{Grace: 25 * time.Second, HTTPPort: endpoint.DefaultHTTPPort}
	o.SegmentSize, o.Tenant, o.Engine.Host, o.Engine.Protocol = size, "default", "0.0.0.0", "tcp"
	return o
}

// A Scope says which of the library's setups take a setting. The commands take all settings.
type Scope int

const (
	// CommandsOnly settings are unknown to the library.
	CommandsOnly Scope = iota
	// Pool settings say where a pool is and how its members reach each other, so only a
	// store that joins one takes them.
	Pool
	// Own settings say what a store holds and serves. A store with a master of its own takes them too.
	Own
)

// A Setting is one row of the table.
type Setting struct {
	// Name is its name everywhere, unless Mooncake spells it otherwise in one place.
	Name string
	// ClientFlag, if set, replaces Name in mooncake_client.
	ClientFlag string
	// Alias, if set, is a second name in the library, where it outranks Name, and in
	// the file of mc_store_rest_server.
	Alias string
	// Variable, if set, is read by mc_store_rest_server when it has no file.
	Variable string
	Scope    Scope
	Usage    string
	// Into points to the field, whose type says how the value is written: *string,
	// *[]string, *bool, *int, *int64 for a size, *Port, or *time.Duration.
	Into any
}

// Table returns the settings, each of which points into o.
func (o *Options) Table() []Setting {
	return []Setting{
		{Name: "master_server_address", Alias: "master_server_addr", Variable: "MOONCAKE_MASTER",
			Scope: Pool, Into: &o.Masters, Usage: "the master, or members of its group"},
		{Name: "local_hostname", ClientFlag: "host", Variable: "MOONCAKE_LOCAL_HOSTNAME",
			Scope: Pool, Into: &o.Engine.Host,
			Usage: "host or host:port to listen on and advertise; 0.0.0.0 advertises the address that reaches the master"},
		{Name: "global_segment_size", Variable: "MOONCAKE_GLOBAL_SEGMENT_SIZE",
			Scope: Own, Into: &o.SegmentSize, Usage: "memory to add to the pool"},
		{Name: "protocol", Variable: "MOONCAKE_PROTOCOL",
			Scope: Pool, Into: &o.Engine.Protocol, Usage: "tcp or rdma"},
		{Name: "device_name", ClientFlag: "device_names", Alias: "rdma_devices", Variable: "MOONCAKE_DEVICE",
			Scope: Pool, Into: &o.Engine.Devices, Usage: "RDMA devices; none means all"},
		{Name: "tenant_id", Variable: "MOONCAKE_TENANT_ID",
			Scope: Own, Into: &o.Tenant, Usage: "key space of this client"},
		{Name: "drain_timeout",
			Into: &o.Grace, Usage: "time after SIGTERM in which values may move to other holders; 0 for none"},
		{Name: "segment_dir",
			Into: &o.SegmentDir, Usage: "folder on tmpfs or hugetlbfs in which the memory outlives this process; SIGTERM then does not drain"},
		{Name: "enable_ssd_offload", ClientFlag: "enable_offload", Variable: "MOONCAKE_OFFLOAD_ENABLED",
			Scope: Own, Into: &o.Offload, Usage: "keep evicted values on disk"},
		{Name: "ssd_offload_path", Variable: "MOONCAKE_OFFLOAD_FILE_STORAGE_PATH",
			Scope: Own, Into: &o.DiskPath, Usage: "folder for those values"},
		{Name: "ssd_offload_limit",
			Into: &o.DiskLimit, Usage: "most bytes to keep there; 0 for 32 times the memory, and at most half the free space"},
		{Name: "enable_client_http_server", ClientFlag: "enable_http_server", Variable: "MOONCAKE_ENABLE_CLIENT_HTTP_SERVER",
			Scope: Own, Into: &o.HTTP, Usage: "serve this client's /health and /metrics"},
		{Name: "client_http_port", ClientFlag: "http_port", Variable: "MOONCAKE_CLIENT_HTTP_PORT",
			Scope: Own, Into: &o.HTTPPort, Usage: "port of those two routes"},
	}
}

// ChooseDisk sets DiskPath to the folder that the holder is to use, or to "" for no disk tier.
func (o *Options) ChooseDisk(env setting.Env) (err error) {
	o.DiskPath, err = disk.Folder(o.Offload && o.SegmentSize > 0, o.DiskPath, env)
	return err
}

// HTTPAddress returns where the client's routes are served.
func (o *Options) HTTPAddress() string { return setting.Address(o.Engine.Bind, int(o.HTTPPort)) }
