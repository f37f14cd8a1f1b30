// Package holder is the life of a command that holds a segment: it waits for the
// master, serves until it is told to stop, and drains.
package holder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/clienthttp"
	"github.com/mooncake/mooncake/internal/cliflag"
	"github.com/mooncake/mooncake/internal/disk"
	"github.com/mooncake/mooncake/internal/setting"
)

// Options holds a holder's settings. Start from Defaults.
type Options struct {
	client.Config
	// Wait, if above 0, is the time after which it tries no more to reach a master.
	Wait time.Duration
	// Grace is the time for the drain.
	Grace time.Duration
	// HTTP serves the client's routes on HTTPPort of Engine.Bind, or else of every address.
	HTTP     bool
	HTTPPort int
	// Offload turns the disk tier on.
	Offload bool
}

// Defaults returns the settings of a holder of size bytes.
func Defaults(size int64) *Options {
	o := &Options{Grace: 25 * time.Second, HTTPPort: clienthttp.DefaultPort}
	o.SegmentSize, o.Tenant, o.Engine.Host, o.Engine.Protocol = size, "default", "0.0.0.0", "tcp"
	return o
}

// Names are the flags that Mooncake's two holding commands spell differently.
type Names struct{ Host, Devices, HTTP, HTTPPort, Offload string }

// Flags returns the flags that set o.
func (o *Options) Flags(names Names) []cli.Flag {
	return []cli.Flag{
		cliflag.List("master_server_address", "the master, or members of its group", &o.Masters),
		cliflag.Text(names.Host, "host or host:port to listen on and advertise; 0.0.0.0 advertises the address that reaches the master",
			&o.Engine.Host),
		cliflag.Size("global_segment_size", "memory to add to the pool", &o.SegmentSize),
		cliflag.Text("protocol", "tcp or rdma", &o.Engine.Protocol),
		cliflag.List(names.Devices, "RDMA devices; none means all", &o.Engine.Devices),
		cliflag.Text("tenant_id", "key space of this client", &o.Tenant),
		cliflag.Duration("drain_timeout", "time after SIGTERM in which values may move to other holders; 0 for none", time.Second, &o.Grace),
		cliflag.Switch(names.Offload, "keep evicted values on disk", &o.Offload),
		cliflag.Text("ssd_offload_path", "folder for those values", &o.DiskPath),
		cliflag.Size("ssd_offload_limit", "most bytes to keep there; 0 for 32 times the memory, and at most half the free space", &o.DiskLimit),
		cliflag.Switch(names.HTTP, "serve this client's /health and /metrics", &o.HTTP),
		cliflag.Port(names.HTTPPort, "port of those two routes", &o.HTTPPort),
	}
}

// Run holds the segment until the command is told to stop. It calls serve once
// the segment is mounted, and the function that serve returns before the drain.
func (o *Options) Run(c *cli.Context, serve func(*client.Client) (stop func())) error {
	if c.Args().Present() {
		return fmt.Errorf("%q is not a flag; quote a value that has spaces, and write booleans as --name=value", c.Args().First())
	}
	limit := o.DiskLimit
	if err := o.ReadEnv(os.LookupEnv); err != nil {
		return err
	}
	o.DiskLimit = cmp.Or(limit, o.DiskLimit) // A flag outranks a variable.
	var err error
	if o.DiskPath, err = disk.Folder(o.Offload && o.SegmentSize > 0, o.DiskPath, os.LookupEnv); err != nil {
		return err
	}
	holder, err := o.open(c.Context)
	if err != nil {
		return err
	}
	if o.HTTP {
		pages, err := clienthttp.Serve(setting.Address(o.Engine.Bind, o.HTTPPort), holder, o.Engine.Security)
		if err != nil {
			return errors.Join(err, holder.Close())
		}
		defer pages.Close()
	}
	stop := serve(holder)
	o.Logger.Info("holding a segment", "name", holder.Name(), "size", setting.FormatSize(o.SegmentSize))
	<-c.Done()
	stop()
	o.drain(holder)
	return holder.Close()
}

// open tries again, since holders and masters are often started together, in any order.
func (o *Options) open(ctx context.Context) (*client.Client, error) {
	// No deadline on ctx: preparing a large segment may rightly take longer than the wait.
	for start := time.Now(); ; {
		holder, err := client.Open(ctx, o.Config)
		if !errors.Is(err, client.ErrUnavailable) {
			return holder, err
		}
		if o.Wait > 0 && time.Since(start) >= o.Wait {
			return nil, fmt.Errorf("gave up after %v (--max_wait_time): %w", o.Wait, err)
		}
		o.Logger.Warn("waiting for the master", "error", err)
	}
}

func (o *Options) drain(holder *client.Client) {
	if o.Grace <= 0 || o.SegmentSize == 0 {
		return
	}
	o.Logger.Info("draining; a second signal stops at once", "timeout", o.Grace)
	ctx, cancel := context.WithTimeout(context.Background(), o.Grace)
	defer cancel()
	if err := holder.Drain(ctx, holder.Name()); err != nil {
		o.Logger.Warn("the drain did not finish, so values that have not moved are lost; --drain_timeout gives it longer", "error", err)
	}
}
