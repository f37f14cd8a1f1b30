// Command mooncake_http_metadata_server serves /metadata apart from a master.
package main

import "github.com/mooncake/mooncake/cmd/internal/mastercmd"

func main() { mastercmd.MetadataMain() }
