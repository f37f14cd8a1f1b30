// Command mooncakectl inspects and changes a running cluster.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/mooncake/mooncake/internal/ctl"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	os.Exit(ctl.Run(ctx, os.Args, ctl.Process{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Env: os.LookupEnv}))
}
