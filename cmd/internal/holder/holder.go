// Package holder has the two commands that hold a segment, mooncake_client and
// mc_store_rest_server. Each waits for the master, serves until it is told to stop, and drains.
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
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/cmd/internal/endpoint"
	"github.com/mooncake/mooncake/cmd/internal/holder/holderconf"
	"github.com/mooncake/mooncake/internal/setting"
)

// options holds the settings of either command.
type options struct {
	holderconf.Options
	// wait, if above 0, is how long the command keeps trying to reach a master at its start.
	wait time.Duration
}

// flag returns a flag of that name for a row of the table of settings.
func flag(name string, s holderconf.Setting) cli.Flag {
	switch into := s.Into.(type) {
	case *string:
		return cliflag.Text(name, s.Usage, into)
	case *[]string:
		return cliflag.List(name, s.Usage, into)
	case *bool:
		return cliflag.Switch(name, s.Usage, into)
	case *int:
		return cliflag.Int(name, s.Usage, into)
	case *int64:
		return cliflag.Size(name, s.Usage, into)
	case *holderconf.Port:
		return cliflag.Port(name, s.Usage, (*int)(into))
	case *time.Duration:
		return cliflag.Duration(name, s.Usage, time.Second, into)
	}
	panic(fmt.Sprintf("holder: no flag takes a %T, as %s needs", s.Into, name))
}

// run holds the segment until the command is told to stop. It calls serve once
// the segment is mounted, and the function that serve returns before the drain.
func (o *options) run(c *cli.Context, serve func(*client.Client) (stop func())) error {
	if c.Args().Present() {
		return fmt.Errorf("%q is not a flag; quote a value that has spaces, and write booleans as --name=value", c.Args().First())
	}
	limit, dir := o.DiskLimit, o.SegmentDir
	if err := o.ReadEnv(os.LookupEnv); err != nil {
		return err
	}
	o.DiskLimit, o.SegmentDir = cmp.Or(limit, o.DiskLimit), cmp.Or(dir, o.SegmentDir) // A flag outranks a variable.
	if err := o.ChooseDisk(os.LookupEnv); err != nil {
		return err
	}
	holder, err := o.open(c.Context)
	if err != nil {
		return err
	}
	if o.HTTP {
		pages, err := endpoint.ServeHTTP(o.HTTPAddress(), holder, o.Engine.Security)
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

// open joins the pool. It keeps trying while no master answers, since holders and
// masters are often started together, in any order.
func (o *options) open(ctx context.Context) (*client.Client, error) {
	// No deadline on ctx: preparing a large segment may rightly take longer than the wait.
	for start := time.Now(); ; {
		holder, err := client.Open(ctx, o.Config)
		if !errors.Is(err, client.ErrUnavailable) {
			return holder, err
		}
		if o.wait > 0 && time.Since(start) >= o.wait {
			return nil, fmt.Errorf("gave up after %v (--max_wait_time): %w", o.wait, err)
		}
		o.Logger.Warn("waiting for the master", "error", err)
	}
}

func (o *options) drain(holder *client.Client) {
	if o.Grace <= 0 || o.SegmentSize == 0 {
		return
	}
	if holder.Keeps() {
		o.Logger.Info("not draining, since the segment stays for the next holder", "folder", o.SegmentDir)
		return
	}
	o.Logger.Info("draining; a second signal stops at once", "timeout", o.Grace)
	ctx, cancel := context.WithTimeout(context.Background(), o.Grace)
	defer cancel()
	if report, err := holder.DrainWith(ctx, holder.Name(), client.DrainOptions{}); err != nil {
		o.Logger.Warn("the drain did not finish, so values that have not moved are lost; --drain_timeout gives it longer",
			"outcome", report.String(), "error", err)
	} else {
		o.Logger.Info("drained", "outcome", report.String())
	}
}
