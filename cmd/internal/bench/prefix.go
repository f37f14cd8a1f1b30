package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/segment"
)

const (
	// prefixHosts stand at 127.0.0.2 and the following addresses, and as many engines use them.
	prefixHosts = 8
	prefixValue = 4 << 10
	// heavyWeight is how many times as many conversations the first engine has in the uneven rows.
	heavyWeight = 10
)

// PrefixConfig describes a run of Prefix.
type PrefixConfig struct {
	// Ranks is the number in each engine, and Blocks what a host has room for. A block is one value for each rank.
	Ranks, Blocks int
	// Conversations are under way at a time, and Turns is how many they take in all.
	Conversations, Turns int
	Progress             func(step, steps int, what string)
	Logger               *slog.Logger
}

// PrefixReport is the outcome of Prefix.
type PrefixReport struct {
	Version string      `json:"version"`
	Ranks   int         `json:"ranks"`
	Blocks  int         `json:"blocks_per_host"`
	Rows    []PrefixRow `json:"rows"`
}

// PrefixRow is one way to lay out a site. Its reads are those of the second half of the turns.
type PrefixRow struct {
	// Separate puts the segments in holders, on other hosts than the engines. Uneven gives one engine the most work.
	Separate bool `json:"separate_holders"`
	Uneven   bool `json:"uneven"`
	// Kept is the share of the usable prefixes that outlasts the loss of a host, on average over the hosts.
	Kept     float64 `json:"prefix_kept"`
	HitRatio float64 `json:"hit_ratio"`
	// SpreadHitRatio is that of the same turns when all segments advertise one address, so that no call is kept to a host.
	SpreadHitRatio float64 `json:"spread_hit_ratio"`
	Local          float64 `json:"local_reads"`
	// Busiest is the most reads that a host served, as a multiple of the mean.
	Busiest float64 `json:"busiest_host"`
}

// Prefix measures what placement by host keeps of conversations when a host is lost, and what it costs in hits.
func Prefix(ctx context.Context, cfg PrefixConfig) (*PrefixReport, error) {
	if least := segment.MinSize / prefixValue; cfg.Ranks < 1 || cfg.Blocks < least || cfg.Conversations < 1 || cfg.Turns < 2*cfg.Blocks {
		return nil, fmt.Errorf("give --ranks and --conversations above 0, --blocks of %d or more, and twice as many --turns, "+
			"so that the pool is full for their second half", least)
	}
	report := &PrefixReport{Version: sys.Version, Ranks: cfg.Ranks, Blocks: cfg.Blocks,
		Rows: []PrefixRow{{}, {Uneven: true}, {Separate: true}, {Separate: true, Uneven: true}}}
	turns := converse(cfg.Turns, cfg.Conversations)
	var spread PrefixRow
	for i := -1; i < len(report.Rows); i++ {
		s := &site{PrefixConfig: cfg, row: &spread, oneAddress: i < 0}
		if i >= 0 {
			s.row = &report.Rows[i]
		}
		cfg.Progress(i+2, len(report.Rows)+1, s.name())
		if err := errors.Join(s.measure(ctx, turns), s.close()); err != nil {
			return nil, fmt.Errorf("%s: %w", s.name(), err)
		}
		s.row.SpreadHitRatio = spread.HitRatio
	}
	return report, nil
}

func (r *PrefixRow) name() string {
	name := "in the ranks"
	if r.Separate {
		name = "in holders"
	}
	if r.Uneven {
		name += fmt.Sprintf(", one engine x%d", heavyWeight)
	}
	return name
}

// WriteJSON writes the report for programs.
func (r *PrefixReport) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

// WriteText writes the report for people.
func (r *PrefixReport) WriteText(w io.Writer) error {
	lines := []string{
		fmt.Sprintf("mooncake_bench %s: %d hosts of %d blocks, and %[2]d engines of %[4]d ranks", r.Version, prefixHosts, r.Blocks, r.Ranks), "",
		fmt.Sprintf("%-30s %12s %10s %10s %12s %13s", "segments", "prefix kept", "hit ratio", "if spread", "local reads", "busiest host"),
	}
	for _, row := range r.Rows {
		lines = append(lines, fmt.Sprintf("%-30s %11.1f%% %10.3f %10.3f %11.0f%% %12.2fx",
			row.name(), 100*row.Kept, row.HitRatio, row.SpreadHitRatio, 100*row.Local, row.Busiest))
	}
	lines = append(lines, "", fmt.Sprintf("Prefix kept is what a lost host leaves usable. The ideal is %.1f%%.", 100-100.0/prefixHosts))
	_, err := io.WriteString(w, strings.Join(lines, "\n")+"\n")
	return err
}
