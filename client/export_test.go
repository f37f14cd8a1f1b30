package client

import (
	"bytes"

	"github.com/mooncake/mooncake/internal/disk/load"
)

// DiskWindow returns the memory into which a holder loads values ahead.
func DiskWindow(c *Client) []byte { return bytes.Clone(c.tier.window.Bytes()[load.WindowSize:]) }
