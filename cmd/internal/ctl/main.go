package ctl

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/mooncake/mooncake/internal/masterlink"
)

// Main is the command mooncakectl.
func Main() {
	masterlink.ActAsOperator()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	os.Exit(Run(ctx, os.Args, Process{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Env: os.LookupEnv}))
}
