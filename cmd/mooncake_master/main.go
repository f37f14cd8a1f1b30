// Command mooncake_master runs a master.
package main

import "github.com/mooncake/mooncake/cmd/internal/mastercmd"

func main() { mastercmd.Main() }
