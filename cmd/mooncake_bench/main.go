// Command mooncake_bench measures put and get, and checks every byte. With no
// arguments it starts a cluster of its own and covers each data path.
package main

import "github.com/mooncake/mooncake/cmd/internal/benchcmd"

func main() { benchcmd.Main() }
