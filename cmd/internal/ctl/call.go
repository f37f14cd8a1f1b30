package ctl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/observe"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
)

// anyNumber is no limit on a command's words.
const anyNumber = 1 << 30

// call is one run of a command.
type call struct {
	Process
	config       client.Config
	json, quoted bool
	started      bool // the command line has been parsed
}

func newCall(process Process) *call {
	c := &call{Process: process, config: client.Config{Masters: []string{masterlink.DefaultAddress}, Tenant: "default", Timeout: 10 * time.Second}}
	if text, _ := c.Env("MOONCAKE_MASTER"); len(setting.ParseList(text)) > 0 {
		c.config.Masters = setting.ParseList(text)
	}
	// Nobody dials a client that has no segment.
	c.config.Engine.Host = "127.0.0.1:0"
	return c
}

// flags returns a command's own flags, and those that all have.
func (c *call) flags(own ...cli.Flag) []cli.Flag {
	return append(own, c.mastersFlag(), cliflag.Switch("json", "print one JSON value", &c.json))
}

func (c *call) mastersFlag() cli.Flag {
	return cliflag.List("master_server_address", "the master, or members of its group; MOONCAKE_MASTER sets the default", &c.config.Masters)
}

// keyFlags is flags for a command that takes keys.
func (c *call) keyFlags(own ...cli.Flag) []cli.Flag {
	return c.flags(append(own,
		cliflag.Text("tenant_id", "key space", &c.config.Tenant),
		cliflag.Switch("quoted", `read a key that starts with " as ls prints it, with escapes`, &c.quoted))...)
}

// action counts a command's words and reads the environment, and then runs it.
func (c *call) action(least, most int, run func(ctx context.Context, words []string) error) cli.ActionFunc {
	return func(line *cli.Context) error {
		words, form := line.Args().Slice(), strings.TrimSpace(fmt.Sprint(name, " ", line.Command.Name, " [flags] ", line.Command.ArgsUsage))
		if len(words) > most {
			return usage("unexpected word %q; write %s", words[most], form)
		} else if len(words) < least {
			return usage("too few words; write %s", form)
		}
		if err := errors.Join(c.readEnv(), c.checkMasters()); err != nil {
			return usageError{err}
		}
		return run(line.Context, words)
	}
}

func (c *call) readEnv() error {
	level := slog.LevelWarn
	err := setting.FromEnv(c.Env, "MC_LOG_LEVEL", observe.ParseLogLevel, &level)
	c.config.Logger = observe.JoinLogs(observe.LogHandler(c.Err, level))
	setting.WarnOfUnread(c.config.Logger, os.Environ())
	return errors.Join(err, c.config.ReadEnv(c.Env))
}

func (c *call) checkMasters() error {
	if len(c.config.Masters) == 0 {
		return errors.New("--master_server_address is empty; write host:port")
	}
	return masterlink.CheckAddresses(c.config.Masters)
}

// key returns the key that a word stands for.
func (c *call) key(word string) (string, error) {
	if !c.quoted || !strings.HasPrefix(word, `"`) {
		return word, nil
	}
	key, err := strconv.Unquote(word)
	if err != nil {
		return "", usage("%s is not quoted as ls quotes keys; copy it whole, or leave --quoted out", word)
	}
	return key, nil
}

func (c *call) withStore(ctx context.Context, use func(*client.Client) error) error {
	store, err := client.Open(ctx, c.config)
	if err != nil {
		return err
	}
	defer store.Close()
	return use(store)
}

func (c *call) link() *masterlink.Caller {
	return masterlink.New(c.config.Masters, c.config.Timeout, socket.Dialer{Security: c.config.Engine.Security})
}

// report is the action of a command that prints a part of fullStatus.
func (c *call) report(request *wire.StatusRequest, show func(*wire.PoolStatus) error) cli.ActionFunc {
	return c.action(0, 0, func(ctx context.Context, _ []string) error {
		link := c.link()
		defer link.Close()
		pool, err := fullStatus(ctx, link, request)
		if err != nil {
			return err
		}
		return show(pool)
	})
}

// fullStatus returns the pool's status, and fails if the leader is of release 0.1.0. That release has no
// tenants, clients, sizing or recording to offer, and is the only one that leaves Sizing out.
func fullStatus(ctx context.Context, link *masterlink.Caller, request *wire.StatusRequest) (*wire.PoolStatus, error) {
	pool, err := link.Status(ctx, request)
	if err == nil && pool.Sizing == nil {
		return nil, errors.New("the leader's release does not have this; upgrade the masters")
	}
	return pool, err
}
