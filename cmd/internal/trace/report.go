package trace

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// Report is the outcome of the replays of one trace.
type Report struct {
	Mode      string `json:"mode"`
	Requests  int    `json:"requests"`
	Blocks    int    `json:"blocks"`
	Distinct  int    `json:"distinct_blocks"`
	BlockSize int64  `json:"block_bytes"`
	// Ceiling is the hit ratio of a pool that never evicts.
	Ceiling float64 `json:"ceiling"`
	Points  []Point `json:"points"` // by pool, then by policy
}

// Point is one replay.
type Point struct {
	Policy string `json:"policy"`
	Blocks int64  `json:"pool_blocks"`
	// HitRatio is the share of all blocks that were read in a request's leading run.
	HitRatio float64 `json:"hit_ratio"`
	Refused  int     `json:"refused_puts"`
}

func (r *Report) policies() (names []string) {
	for _, point := range r.Points {
		if !slices.Contains(names, point.Policy) {
			names = append(names, point.Policy)
		}
	}
	return names
}

func (r *Report) summary() string {
	return fmt.Sprintf("%d requests for %d blocks of %s, %d of them distinct; %s",
		r.Requests, r.Blocks, roughSize(float64(r.BlockSize)), r.Distinct, r.Mode)
}

// WriteJSON writes the report for programs.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteText writes the report for people.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\nPrefix hit ratio, by the size of the pool:\n", r.summary())
	table, policies, refused := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight), r.policies(), 0
	fmt.Fprintf(table, "blocks\tsize\t%s\t\n", strings.Join(policies, "\t"))
	for row := range slices.Chunk(r.Points, len(policies)) {
		fmt.Fprintf(table, "%d\t%s\t", row[0].Blocks, roughSize(float64(row[0].Blocks*r.BlockSize)))
		for _, point := range row {
			fmt.Fprintf(table, "%.3f\t", point.HitRatio)
			refused += point.Refused
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // A Builder does not fail.
	fmt.Fprintf(&text, "\nA pool that never evicts reaches %.3f.\n", r.Ceiling)
	if refused > 0 {
		fmt.Fprintf(&text, "%d puts found no space: the pool is smaller than a request, or leases covered it. A replay outruns\n"+
			"its trace, so give the master a short lease, such as --default_kv_lease_ttl=10ms.\n", refused)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// roughSize gives bytes to about three digits.
func roughSize(bytes float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for ; bytes >= 999.5 && len(units) > 1; units = units[1:] {
		bytes /= 1024
	}
	return fmt.Sprintf("%.3g %s", bytes, units[0])
}
