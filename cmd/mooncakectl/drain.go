package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/client"
)

func drain(c *cli.Context, config client.Config) error {
	if c.Args().Len() != 1 {
		return errors.New("name one segment, as /get_all_segments lists it")
	}
	name := c.Args().First()
	config.Engine.Host = "127.0.0.1:0"
	store, err := client.Open(c.Context, config)
	if err != nil {
		return err
	}
	defer store.Close()
	routes, err := store.Routes(c.Context)
	if err != nil {
		return err
	}
	var names []string
	for _, route := range routes {
		names = append(names, route.Segment)
	}
	if !slices.Contains(names, name) {
		return fmt.Errorf("%s is not mounted; the segments are %v", name, names)
	}
	if err := store.Drain(c.Context, name); errors.Is(err, context.Canceled) {
		return errors.New("interrupted; the drain goes on")
	} else if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.App.Writer, name, "is drained and unmounted")
	return err
}
