package ctl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/internal/wire"
)

// lister prints keys a page at a time, since a pool's may not fit in memory.
type lister struct {
	*call
	long    bool
	limit   int
	printed int
}

type listed struct {
	jsonKey
	Size     int64    `json:"size,omitempty"`
	Replicas int      `json:"replicas,omitempty"`
	Segments []string `json:"segments,omitempty"`
	Disk     string   `json:"disk,omitempty"`
	Error    string   `json:"error,omitempty"`
}

func (c *call) ls() *cli.Command {
	l := &lister{call: c}
	return &cli.Command{
		Name:      "ls",
		Usage:     "list keys",
		ArgsUsage: "[PREFIX]",
		Flags: c.keyFlags(
			cliflag.Switch("long", "show sizes and holders too; this leases the values, as a get does", &l.long),
			cliflag.Int("limit", "stop after this many keys; 0 for all", &l.limit)),
		Action: c.action(0, 1, func(ctx context.Context, words []string) error {
			prefix, err := c.key(strings.Join(words, ""))
			if err != nil {
				return err
			}
			return c.withStore(ctx, func(store *client.Client) error { return l.list(ctx, store, prefix) })
		}),
	}
}

func (l *lister) list(ctx context.Context, store *client.Client, prefix string) error {
	var page []string
	seen := 0
	for key, err := range store.Keys(ctx, prefix) {
		if err != nil {
			return err
		}
		if seen++; l.limit > 0 && seen > l.limit {
			defer l.note("there are more than %d keys; raise --limit to see them", l.limit)
			break
		}
		if page = append(page, key); len(page) == wire.MaxKeys {
			if err := l.printPage(ctx, store, page); err != nil {
				return err
			}
			page = page[:0]
		}
	}
	if seen == 0 {
		l.noteOtherTenants(ctx)
	}
	err := l.printPage(ctx, store, page)
	if err == nil && l.json && l.printed == 0 {
		_, err = fmt.Fprintln(l.Out, "[]")
	} else if err == nil && l.json {
		_, err = fmt.Fprintln(l.Out, "\n]")
	}
	return err
}

func (l *lister) printPage(ctx context.Context, store *client.Client, keys []string) error {
	slices.Sort(keys)
	infos := make([]client.Info, len(keys))
	if l.long {
		infos = store.Stat(ctx, keys...)
	}
	var text bytes.Buffer
	for i, key := range keys {
		switch err := infos[i].Err; {
		case err == nil || errors.Is(err, client.ErrUnreachable) || errors.Is(err, client.ErrNotReady):
			l.write(&text, key, describe(key, infos[i]))
		case !errors.Is(err, client.ErrNotFound): // That one has gone since it was listed.
			return err
		}
	}
	_, err := text.WriteTo(l.Out)
	return err
}

func describe(key string, info client.Info) listed {
	item := listed{jsonKey: keyOf(key), Size: info.Size, Replicas: len(info.Replicas), Disk: info.Disk}
	for _, replica := range info.Replicas {
		for _, extent := range replica.Extents {
			if !slices.Contains(item.Segments, extent.Segment) {
				item.Segments = append(item.Segments, extent.Segment)
			}
		}
	}
	if info.Err != nil {
		item.Error = info.Err.Error()
	}
	return item
}

// write gives the columns fixed widths, so that they line up across pages.
func (l *lister) write(text *bytes.Buffer, key string, item listed) {
	const row = "%11s  %-24s  %s\n"
	l.printed++
	switch {
	case l.json && l.printed == 1:
		fmt.Fprintf(text, "[\n%s", marshal(item))
	case l.json:
		fmt.Fprintf(text, ",\n%s", marshal(item))
	case !l.long:
		fmt.Fprintln(text, word(key))
	default:
		if l.printed == 1 {
			fmt.Fprintf(text, row, "SIZE", "HOLDERS", "KEY")
		}
		if item.Disk != "" {
			item.Segments = append(item.Segments, "disk:"+item.Disk)
		}
		switch item.Error {
		case client.ErrNotReady.Error():
			fmt.Fprintf(text, row, "-", "writing", word(key))
		case "":
			fmt.Fprintf(text, row, size(item.Size), word(strings.Join(item.Segments, ",")), word(key))
		default:
			fmt.Fprintf(text, row, "-", "unreachable", word(key))
		}
	}
}
