// Package doctor finds what makes a deployment slow or wrong, as seen from one host.
//
// It first checks the host, and moves a pattern over each path between two engines
// of its own, whose memory is in no pool. It then checks the masters and the holders.
// Or else it checks the NICs between this host and another doctor's.
//
// Invariant: it changes no value of a pool's, and leaves none behind. It mounts
// nothing, writes only where there is room to spare, and only reads a holder that is full.
// See TestALivePoolIsLeftAsItWas.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/setting"
	"github.com/mooncake/mooncake/segment"
)

// Level says how bad a finding is.
type Level string

// The levels. A finding above Skip has a cure.
const (
	OK   Level = "ok"
	Skip Level = "skip" // not checked, and the finding says why
	Warn Level = "warn" // slow or fragile
	Fail Level = "fail" // calls fail or bytes are wrong
)

// Finding is the outcome of one check.
type Finding struct {
	Level   Level  `json:"level"`
	Check   string `json:"check"`
	Subject string `json:"subject,omitempty"`
	Detail  string `json:"detail"`
	Cure    string `json:"cure,omitempty"`
	// Path and the rates, in bytes a second, are set where they apply.
	Path      engine.Path `json:"path,omitempty"`
	WriteRate int64       `json:"write_rate,omitempty"`
	ReadRate  int64       `json:"read_rate,omitempty"`
}

// Options says what to check. Start from Defaults.
type Options struct {
	// Client has the settings of this host's clients.
	Client client.Config
	// Local leaves the masters and holders out.
	Local bool
	// Serve and Target are the two ends of the check between two hosts. Each is the serving host's address.
	Serve, Target string
	// Size is that of the pattern, and Span that of the buffers in which it is placed between two hosts.
	Size, Span int64
	// GPUs lists those to check. Nil means the first, if there is one.
	GPUs []int
	// Root is where /proc, /sys and /dev are.
	Root fs.FS
}

const maxSize = 64 << 30

// Defaults has a pattern that crosses the pieces in which memory is pinned for a GPU, and a span past wrapOffset.
func Defaults() Options {
	return Options{Size: 64 << 20, Span: wrapOffset + 256<<20, Root: os.DirFS("/")}
}

// Check refuses options that cannot be run.
func (o *Options) Check() error {
	if o.Size < segment.MinSize || o.Size > maxSize {
		return fmt.Errorf("a pattern of %s cannot be checked; give a size from %s to %s", size(o.Size), size(segment.MinSize), size(maxSize))
	}
	if o.Span < segment.MinSize {
		return fmt.Errorf("a span of %s cannot be checked; give %s or more", size(o.Span), size(segment.MinSize))
	}
	if o.Serve != "" && o.Target != "" || o.Local && o.Serve+o.Target != "" {
		return errors.New("give only one of --local, --serve and --target")
	}
	if p := o.Client.Engine.Protocol; p != "tcp" && p != "rdma" {
		return fmt.Errorf("the protocol %q is unknown; use tcp or rdma", p)
	}
	return o.Client.Engine.RDMA.Check()
}

type doctor struct {
	Options
	report func(Finding)
	// nics names the RDMA devices that can be used, and regionSize is the least of their limits.
	nics       []string
	regionSize uint64
}

// Run makes the checks, and reports each finding as it is made.
func Run(ctx context.Context, options Options, report func(Finding)) {
	var findings []Finding
	d := &doctor{Options: options, report: func(f Finding) {
		if ctx.Err() == nil { // What fails after an interrupt is no finding.
			findings = append(findings, f)
			report(f)
		}
	}}
	d.Client.Engine.Logger = d.Client.Logger
	d.checkRDMA()
	d.checkLockedMemory()
	switch {
	case d.Serve != "":
		d.serve(ctx, &findings)
	case d.Target != "":
		d.checkPairs(ctx)
	default:
		if d.checkHost(ctx); !d.Local {
			d.checkCluster(ctx)
		}
	}
}

// topic reports the findings of one check on one subject.
type topic struct {
	report         func(Finding)
	check, subject string
	path           engine.Path
}

func (d *doctor) on(check, subject string) topic {
	return topic{report: d.report, check: check, subject: subject}
}

func (t topic) finding(level Level, cure, format string, args ...any) Finding {
	detail := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; ")
	return Finding{Level: level, Check: t.check, Subject: t.subject, Detail: detail, Cure: cure, Path: t.path}
}

func (t topic) ok(format string, args ...any)   { t.report(t.finding(OK, "", format, args...)) }
func (t topic) skip(format string, args ...any) { t.report(t.finding(Skip, "", format, args...)) }

func (t topic) warn(cure, format string, args ...any) {
	t.report(t.finding(Warn, cure, format, args...))
}
func (t topic) fail(cure, format string, args ...any) {
	t.report(t.finding(Fail, cure, format, args...))
}

func size[T int | int64 | uint64](bytes T) string { return setting.FormatSize(int64(bytes)) }

// read returns a file under Root, or "".
func (d *doctor) read(name string) string {
	text, _ := fs.ReadFile(d.Root, name)
	return strings.TrimSpace(string(text))
}

// field returns the first word after a label that starts a line of a file.
func (d *doctor) field(name, label string) string {
	for line := range strings.Lines(d.read(name)) {
		if rest, found := strings.CutPrefix(line, label); found {
			word, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			return word
		}
	}
	return ""
}

func (d *doctor) has(pattern string) bool {
	matches, _ := fs.Glob(d.Root, pattern)
	return len(matches) > 0
}
