package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/urfave/cli/v2"

	"github.com/mooncake/mooncake/cmd/internal/cliflag"
	"github.com/mooncake/mooncake/cmd/internal/doctor"
	"github.com/mooncake/mooncake/internal/setting"
)

type diagnosis struct {
	Failures int              `json:"failures"`
	Warnings int              `json:"warnings"`
	Findings []doctor.Finding `json:"findings"`
}

func (c *call) doctor() *cli.Command {
	options := doctor.Defaults()
	protocol := "rdma"
	return &cli.Command{
		Name:  "doctor",
		Usage: "check this host and its paths to the holders, and give the cure for what is wrong or slow",
		Flags: c.flags(
			cliflag.Switch("local", "check only this host, with no master", &options.Local),
			cliflag.Text("protocol", "tcp or rdma, as this host's clients have it", &protocol),
			cliflag.List("device_names", "RDMA devices, as this host's clients have them; none means all", &c.config.Engine.Devices),
			cliflag.Var("gpus", "numbers of the GPUs to check, or none; each gets a context meanwhile", &options.GPUs,
				parseGPUs, func([]int) string { return "0, if there is one" }),
			cliflag.Size("size", "size of the pattern", &options.Size),
			cliflag.Text("serve", "be the far end of a check of every pair of NICs, at this `HOST[:PORT]` of this host, until interrupted", &options.Serve),
			cliflag.Text("target", "check every pair of NICs between this host and the --serve at this `HOST:PORT`", &options.Target),
			cliflag.Size("span", "size of each buffer of --serve and --target", &options.Span)),
		Action: c.action(0, 0, func(ctx context.Context, _ []string) error {
			options.Client, options.Client.Engine.Protocol = c.config, protocol
			if _, set := c.Env("MC_LOG_LEVEL"); !set {
				options.Client.Logger = slog.New(slog.DiscardHandler) // The findings say it better.
			}
			if options.Span != doctor.Defaults().Span && options.Serve+options.Target == "" {
				return usageError{errors.New("--span is only for --serve and --target; give one of them, or --size")}
			}
			if err := options.Check(); err != nil {
				return usageError{err}
			}
			return c.diagnose(ctx, options)
		}),
	}
}

func parseGPUs(text string) ([]int, error) {
	gpus := []int{}
	if text == "none" {
		return gpus, nil
	}
	for _, item := range setting.ParseList(text) {
		n, err := setting.ParseInt(item)
		if err != nil {
			return nil, err
		}
		gpus = append(gpus, n)
	}
	return gpus, nil
}

func (c *call) diagnose(ctx context.Context, options doctor.Options) error {
	var d diagnosis
	doctor.Run(ctx, options, func(f doctor.Finding) {
		switch d.Findings = append(d.Findings, f); f.Level {
		case doctor.Fail:
			d.Failures++
		case doctor.Warn:
			d.Warnings++
		}
		if !c.json { // At once, since the checks take a while.
			printFinding(c.Out, f)
		} else if options.Serve != "" { // The report comes only at the end, and the other host needs the address now.
			printFinding(c.Err, f)
		}
	})
	if err := ctx.Err(); err != nil && options.Serve == "" { // An interrupt is how serving ends.
		return err
	}
	err := c.print(d, func(w io.Writer) { fmt.Fprintf(w, "\nFailures: %d. Warnings: %d.\n", d.Failures, d.Warnings) })
	if err == nil && d.Failures > 0 {
		err = fmt.Errorf("%d of %d checks failed", d.Failures, len(d.Findings))
	}
	return err
}

func printFinding(w io.Writer, f doctor.Finding) {
	const row = "%-4s  %-10s  %s\n"
	text := f.Detail
	if f.Subject != "" {
		text = f.Subject + ": " + text
	}
	fmt.Fprintf(w, row, f.Level, f.Check, line(text))
	if f.Cure != "" {
		fmt.Fprintf(w, row, "", "", "cure: "+line(f.Cure))
	}
}
