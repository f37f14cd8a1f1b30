// Command mc_store_rest_server holds a segment, and serves the store over HTTP.
package main

import "github.com/mooncake/mooncake/cmd/internal/holder"

func main() { holder.RESTMain() }
