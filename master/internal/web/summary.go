package web

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/setting"
)

// summary is one line for people, which starts as Mooncake's does.
func (h routes) summary(w http.ResponseWriter, r *http.Request) {
	h.AwaitReports()
	role, haState := h.haRole()
	f := h.Figures()
	c, disks := &f.Clients, diskFill(&f.Stats)
	moved := c.Traffic.Total()
	httpserve.Text(w, http.StatusOK, fmt.Sprintf("role=%s, state=%s, service_ready=%t, master={"+
		"Mem Storage: %s / %s (%s) | SSD Storage: %s / %s | Keys: %d (soft-pinned: %d) | Clients: %d | "+
		"Gets: hit=%d, miss=%d, error=%d (%s hits) | Puts: ok=%d, error=%d | Read: %s | Written: %s | "+
		"Eviction: keys=%d, size=%s | Set aside: %s}\n",
		role, haState, h.Ready(r.Context()),
		size(f.Used), size(f.Capacity), percent(f.Used, f.Capacity), size(disks.Used), size(disks.Capacity), f.Keys, f.SoftPinned, f.Sessions,
		c.Hits, c.Misses, c.GetErrors, percent(c.Hits, c.Gets()), c.Puts, c.PutErrors, size(moved.Read), size(moved.Written),
		f.Evicted.Values, size(f.Evicted.Bytes), size(f.SetAside)))
}

func size(bytes uint64) string { return setting.FormatSize(int64(bytes)) }

func percent(part, whole uint64) string {
	return strconv.FormatFloat(100*share(part, whole), 'f', 1, 64) + "%"
}

func share(part, whole uint64) float64 { return float64(part) / float64(max(1, whole)) }
