package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mooncake/mooncake/internal/setting"
)

// Report is the outcome of a run. GB is 10^9 bytes throughout.
type Report struct {
	Version    string   `json:"version"`
	Masters    []string `json:"masters,omitempty"` // set for a running cluster
	Members    int      `json:"masters_started,omitempty"`
	WorkingSet int64    `json:"working_set_bytes"`
	Machine    Machine  `json:"machine"`
	Starts     []Start  `json:"starts"`
	Rows       []Row    `json:"rows"`
}

// Machine is the host that the benchmark ran on.
type Machine struct {
	CPU    string    `json:"cpu"`
	Cores  int       `json:"cores"`
	Limits []Limit   `json:"limits"`
	GPU    *GPULimit `json:"gpu,omitempty"`
}

// GPULimit is what the driver copies between pinned host memory and the GPU, in GB/s.
type GPULimit struct {
	Name    string  `json:"name"`
	ToGPU   float64 `json:"to_gpu_gb_per_s"`
	FromGPU float64 `json:"from_gpu_gb_per_s"`
}

// Limit is what that many threads move with no store involved.
type Limit struct {
	Threads int     `json:"threads"`
	Memcpy  float64 `json:"memcpy_gb_per_s"`
	TCP     float64 `json:"tcp_gb_per_s"`
}

// Row is one shape on one path.
type Row struct {
	Asked string `json:"path_asked"`
	// Path is what the clients say they used, as in "shm+tcp" if holders differ.
	Path   string `json:"path"`
	Why    string `json:"path_reason"`
	Memory string `json:"memory"`
	Shape
	Put          Rate  `json:"put"`
	Get          Rate  `json:"get"`
	BytesChecked int64 `json:"bytes_checked"`
}

// Rate is the speed of one operation. An op is a key; a latency is a whole call's.
type Rate struct {
	Calls        int     `json:"calls"`
	Seconds      float64 `json:"seconds"`
	GBPerSecond  float64 `json:"gb_per_s"`
	OpsPerSecond float64 `json:"ops_per_s"`
	P50Micros    float64 `json:"p50_us"`
	P99Micros    float64 `json:"p99_us"`
}

// WriteJSON writes the report for programs.
func (r *Report) WriteJSON(w io.Writer) error { return writeJSON(w, r) }

func writeJSON(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

// WriteText writes the report for people.
func (r *Report) WriteText(w io.Writer) error {
	lines := []string{fmt.Sprintf("mooncake_bench %s on %s of %s", r.Version, counted(r.Machine.Cores, "core"), r.Machine.CPU)}
	if len(r.Masters) > 0 {
		lines = append(lines, "Cluster: "+strings.Join(r.Masters, ","))
	}
	if r.Members > 1 {
		lines = append(lines, fmt.Sprintf("Cluster: a group of %d masters on this host", r.Members))
	}
	for _, limit := range r.Machine.Limits {
		lines = append(lines, fmt.Sprintf("Without the store, %-11s memcpy %5.2f GB/s, plain TCP on loopback %5.2f GB/s",
			counted(limit.Threads, "thread")+":", limit.Memcpy, limit.TCP))
	}
	if g := r.Machine.GPU; g != nil {
		lines = append(lines, fmt.Sprintf("Without the store, pinned memory and %s: from it %.2f GB/s, to it %.2f GB/s", g.Name, g.FromGPU, g.ToGPU))
	}
	lines = slices.Concat(lines, []string{""}, table(r.Rows, "keys x value size", "put", "get"), []string{""}, r.starts(), r.notes())
	_, err := io.WriteString(w, strings.Join(lines, "\n")+"\n")
	return err
}

func table(rows []Row, shapeTitle, put, get string) []string {
	const rateColumns = " | %5s %7s %7s %7s"
	pathWidth, shapeWidth := len("path"), len(shapeTitle)
	for _, row := range rows {
		pathWidth, shapeWidth = max(pathWidth, len(row.Path)), max(shapeWidth, len(row.String()))
	}
	label := func(path, memory, shape string) string {
		return fmt.Sprintf("%-*s %-6s %-*s", pathWidth, path, memory, shapeWidth, shape)
	}
	figures := func(rate Rate) string {
		return fmt.Sprintf(rateColumns, formatGB(rate.GBPerSecond), fmt.Sprintf("%.0f", rate.OpsPerSecond),
			formatMicros(rate.P50Micros), formatMicros(rate.P99Micros))
	}
	titles := fmt.Sprintf(rateColumns, "GB/s", "ops/s", "p50", "p99")
	heading := label("path", "memory", shapeTitle) + titles + titles
	lines := []string{fmt.Sprintf("%s%-*s | %s", label("", "", ""), len(titles), " | "+put, get), heading}
	for i, row := range rows {
		if i == 0 || row.Asked != rows[i-1].Asked || row.Memory != rows[i-1].Memory {
			lines = append(lines, strings.Repeat("-", len(heading)))
		}
		lines = append(lines, label(row.Path, row.Memory, row.String())+figures(row.Put)+figures(row.Get))
	}
	return lines
}

func (r *Report) starts() (lines []string) {
	for _, s := range r.Starts {
		line := fmt.Sprintf("Start on %s, %s memory: first put of %s %s, later ones %s; registering %s took %s", s.Asked, s.Memory,
			setting.FormatSize(s.ValueBytes), formatMicros(s.FirstPutMicros), formatMicros(s.SteadyPutMicros),
			setting.FormatSize(2*r.WorkingSet), formatMicros(s.RegisterMicros))
		if s.MountMicros > 0 {
			line += fmt.Sprintf(", mounting %s %s", setting.FormatSize(poolSize(r.WorkingSet)), formatMicros(s.MountMicros))
		}
		lines = append(lines, line)
	}
	return lines
}

// pathNotes says why each path was taken, and sums up the bytes that were checked.
func pathNotes(rows []Row) (lines []string, checked int64) {
	for _, row := range rows {
		note := fmt.Sprintf("%s: %s", row.Path, row.Why)
		if row.Asked != row.Path && row.Asked != string(PathAuto) {
			note = fmt.Sprintf("%s was asked for, but the data went over %s", row.Asked, note)
		}
		if !slices.Contains(lines, note) {
			lines = append(lines, note)
		}
		checked += row.BytesChecked
	}
	return lines, checked
}

func (r *Report) notes() []string {
	lines, checked := pathNotes(r.Rows)
	return append(lines, "An op is one key; p50 and p99 are the times of whole calls.",
		fmt.Sprintf("All %s were read back, and every byte was right.", setting.FormatSize(checked)))
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func formatGB(rate float64) string {
	if rate < 1 {
		return fmt.Sprintf("%.3f", rate)
	}
	return fmt.Sprintf("%.2f", rate)
}

func formatMicros(micros float64) string {
	switch {
	case micros < 1e3:
		return fmt.Sprintf("%.0fus", micros)
	case micros < 1e6:
		return fmt.Sprintf("%.1fms", micros/1e3)
	}
	return fmt.Sprintf("%.2fs", micros/1e6)
}
