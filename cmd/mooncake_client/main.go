// Command mooncake_client holds a segment for a store, apart from any engine.
package main

import "github.com/mooncake/mooncake/cmd/internal/holder"

func main() { holder.ClientMain() }
