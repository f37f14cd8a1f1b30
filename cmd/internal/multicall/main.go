// Command multicall is all the commands as one program, for the wheel, where each
// would otherwise carry its own copy of the libraries.
//
// MOONCAKE_GO_COMMAND names the one to run. Unlike argv[0], a variable is still
// there when a command starts its own executable again.
package main

import (
	"fmt"
	"os"

	"github.com/mooncake/mooncake/cmd/internal/benchcmd"
	"github.com/mooncake/mooncake/cmd/internal/ctl"
	"github.com/mooncake/mooncake/cmd/internal/holder"
	"github.com/mooncake/mooncake/cmd/internal/mastercmd"
)

var commands = map[string]func(){
	"mooncake_master":               mastercmd.Main,
	"mooncake_http_metadata_server": mastercmd.MetadataMain,
	"mooncake_client":               holder.ClientMain,
	"mc_store_rest_server":          holder.RESTMain,
	"mooncakectl":                   ctl.Main,
	"mooncake_bench":                benchcmd.Main,
}

func main() {
	name := os.Getenv("MOONCAKE_GO_COMMAND")
	if commands[name] == nil {
		fmt.Fprintln(os.Stderr, "this program holds the wheel's commands; run one by its name, such as mooncake_master")
		os.Exit(2)
	}
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // For ps and pgrep.
	commands[name]()
}
