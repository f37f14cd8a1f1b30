package faults

import (
	"fmt"
	"slices"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/testutil/workload"
)

// mounts has, for each holder, the end of each steady span by its start.
type mounts map[string]map[sys.Time]sys.Time

func mountsIn(history []workload.Record) mounts {
	m := mounts{}
	for _, r := range history {
		if r.Op == workload.Steady {
			if m[r.Key] == nil {
				m[r.Key] = map[sys.Time]sys.Time{}
			}
			m[r.Key][r.Call] = max(m[r.Key][r.Call], r.Return)
		}
	}
	return m
}

// steady reports whether each of the holders is known to have kept its mount throughout.
func (m mounts) steady(holders []string, from, to sys.Time) bool {
	return !slices.ContainsFunc(holders, func(holder string) bool {
		for start, end := range m[holder] {
			if start <= from && to <= end {
				return false
			}
		}
		return true
	})
}

type pinReport struct {
	lost                  []string
	acknowledged, excused int
	// binding counts the reads for which a miss would have been a loss.
	binding int
}

// checkPins finds lost puts, which the model cannot tell from evictions. A pinned
// key is put once and never removed. After the acknowledgement it must be there
// while all holders stay, and also while those stay that a stat has found it on.
func checkPins(history []workload.Record) (report pinReport) {
	m := mountsIn(history)
	var all []string
	for holder := range m {
		all = append(all, holder)
	}
	for _, calls := range workload.ByKey(history) {
		put := calls[0]
		if put.Op != workload.Pin || put.Outcome != workload.Succeeded {
			continue
		}
		report.acknowledged++
		gone := false
		for _, read := range calls[1:] {
			if read.Call < put.Return || read.Outcome != workload.Succeeded && read.Outcome != workload.Absent {
				continue
			}
			vouches := func(stat workload.Record) bool {
				return stat.Return < read.Call &&
					slices.ContainsFunc(stat.Holders, func(holders []string) bool { return m.steady(holders, stat.Call, read.Return) })
			}
			bound := m.steady(all, put.Call, read.Return) || slices.ContainsFunc(calls, vouches)
			switch {
			case bound && read.Outcome == workload.Absent:
				report.lost = append(report.lost, fmt.Sprintf("lost put: %v\nthen, with its holders still there: %v", put, read))
			case bound:
				report.binding++
			case read.Outcome == workload.Absent && !gone:
				gone = true
				report.excused++
			}
		}
	}
	return report
}
