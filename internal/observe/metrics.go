// This file shows plain counts to Prometheus. Puts and gets never call its library:
// a scrape copies the counts, and turns the copy into metrics here.

package observe

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"
)

// MetricsHandler serves the collectors' metrics, with those of the process. It has a
// registry of its own, since a process may have several masters and clients.
func MetricsHandler(own ...prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	registry.MustRegister(Collector(func(s Sink) {
		s.Counter("mooncake_log_lines_dropped_total", "Lines of the log that were dropped because its output was blocked.", droppedLines.Load())
	}))
	registry.MustRegister(own...)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		families, err := registry.Gather()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		var page bytes.Buffer
		for _, family := range families {
			_, _ = expfmt.MetricFamilyToText(&page, family) // Gather has checked it.
		}
		w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
		out := io.Writer(w)
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			defer packed.Close()
			out = packed
		}
		_, _ = out.Write(inDigits(page.Bytes()))
	})
}

// inDigits rewrites values such as 6.7108864e+07 without the exponent, since scripts read their digits.
func inDigits(page []byte) (plain []byte) {
	for line := range bytes.Lines(page) {
		start := bytes.LastIndexByte(line, ' ') + 1
		if line[0] != '#' && bytes.Contains(line[start:], []byte("e+")) {
			value, _ := strconv.ParseFloat(string(line[start:len(line)-1]), 64)
			line = append(strconv.AppendFloat(line[:start:start], value, 'f', -1, 64), '\n')
		}
		plain = append(plain, line...)
	}
	return plain
}

// Collector is a prometheus.Collector that is called at each scrape.
type Collector func(Sink)

// Describe declares nothing, which leaves the checks to each scrape.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) { c(out) }

// Sink takes the metrics of one scrape. Labels come as name, value, name, value.
type Sink chan<- prometheus.Metric

func describe(name, help string, labels []string) *prometheus.Desc {
	named := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		named[labels[i]] = strings.ToValidUTF8(labels[i+1], "\uFFFD")
	}
	return prometheus.NewDesc(name, help, nil, named)
}

// Counter adds a count that only grows.
func (s Sink) Counter(name, help string, value uint64, labels ...string) {
	s <- prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.CounterValue, float64(value))
}

// Gauge adds a present value.
func (s Sink) Gauge(name, help string, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(describe(name, help, labels), prometheus.GaugeValue, value)
}

// Flag adds a gauge of 1 or 0.
func (s Sink) Flag(name, help string, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.Gauge(name, help, value, labels...)
}

// Histogram adds buckets that do not overlap. All but the last have a bound.
func (s Sink) Histogram(name, help string, buckets []uint64, bound func(i int) float64, sum float64, labels ...string) {
	var count uint64
	upTo := map[float64]uint64{}
	for i, n := range buckets {
		if count += n; i < len(buckets)-1 {
			upTo[bound(i)] = count
		}
	}
	s <- prometheus.MustNewConstHistogram(describe(name, help, labels), count, sum, upTo)
}

// Durations adds a histogram in seconds.
func (s Sink) Durations(name, help string, h *Durations, labels ...string) {
	s.Histogram(name, help, h.Buckets[:], func(i int) float64 { return Bound(i).Seconds() }, h.Sum.Seconds(), labels...)
}

// Calls adds the counts of one client or of all, under names with that prefix.
func (s Sink) Calls(prefix string, c *Counts) {
	for result, n := range map[string]uint64{"hit": c.Hits, "miss": c.Misses, "error": c.GetErrors} {
		s.Counter(prefix+"gets_total", "Keys of gets, each counted once, by what the caller got.", n, "result", result)
	}
	s.Counter(prefix+"disk_hits_total", "The hits that came from a disk.", c.DiskHits)
	for result, n := range map[string]uint64{"ok": c.Puts, "error": c.PutErrors} {
		s.Counter(prefix+"puts_total", "Keys of puts, by what the caller got.", n, "result", result)
	}
	for op, h := range map[string]*Durations{"get": &c.GetTimes, "put": &c.PutTimes} {
		s.Durations(prefix+"call_duration_seconds", "Whole calls, of one key or a batch, as the caller waited for them.", h, "op", op)
	}
	for i, path := range Paths {
		for direction, n := range map[string]uint64{"read": c.Traffic[i].Read, "write": c.Traffic[i].Written} {
			s.Counter(prefix+"transferred_bytes_total", "Bytes read from holders and written to them.", n, "path", path, "direction", direction)
		}
	}
	s.Counter(prefix+"rdma_fallbacks_total", "Transfers that took TCP because RDMA had failed.", c.RDMAFallbacks)
}
