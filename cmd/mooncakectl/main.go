// Command mooncakectl inspects and changes a running cluster.
package main

import "github.com/mooncake/mooncake/cmd/internal/ctl"

func main() { ctl.Main() }
