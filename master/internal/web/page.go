package web

import (
	"bytes"
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/service"
)

const (
	// memberTimeout is how long the page waits for another master.
	memberTimeout   = 500 * time.Millisecond
	maxClientsShown = 200
)

//go:embed page
var pageFiles embed.FS

// Invariant: keys and names reach the browser only through this template, which escapes them. The page's
// content security policy would also stop any script but its own. See TestMarkupStaysText.
var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"size": size, "percent": percent, "number": number,
	}).ParseFS(pageFiles, "page/*"))
})

// status is what the page shows.
type status struct {
	*service.Figures
	Nonce, Version string
	Leads          bool
	Masters        []member
	Holders        []*holder
	Disk           fill
	Refusals       []refusal
	Charts         []chart
	Curve          curve
	Members        []*wire.ClientStatus
	MoreMembers    int
	Key, Tenant    string
	Found          *found
}

type member struct {
	Address, Role string
	Self, Well    bool
	Term, Index   uint64
}

// found is the answer to a lookup.
type found struct {
	// Problem is set if there is no value to describe.
	Problem     string
	Size        uint64
	Pin, Group  string
	Memory      []string
	Disk        string
	WantedCount uint32
}

func (h routes) page(w http.ResponseWriter, r *http.Request) {
	own, f := h.Role(), h.Figures()
	s := status{Figures: f, Nonce: rand.Text(), Version: sys.Version, Leads: own.Serving, Masters: h.members(r.Context(), own),
		Holders: holdersOf(&f.Stats), Disk: diskFill(&f.Stats), Charts: charts(f),
		Refusals: slices.DeleteFunc(refusals(f.Refused), func(r refusal) bool { return r.Count == 0 }),
		Key:      r.URL.Query().Get("key"), Tenant: tenantOf(r)}
	clients := h.Clients()
	s.Members = clients[:min(len(clients), maxClientsShown)]
	s.MoreMembers, s.Curve, f.Tenants = len(clients)-len(s.Members), drawCurve(f.Sizing), bounded(f.Tenants)
	if s.Key != "" {
		s.Found = h.find(s.Tenant, s.Key, f)
	}
	var body bytes.Buffer
	if err := pageTemplate().ExecuteTemplate(&body, "page.html", &s); err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Security-Policy", fmt.Sprintf("default-src 'none'; script-src 'nonce-%[1]s'; style-src 'nonce-%[1]s'; "+
		"img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'", s.Nonce))
	w.Header().Set("Cache-Control", "no-store")
	httpserve.Begin(w, http.StatusOK, "text/html; charset=utf-8")
	_, _ = body.WriteTo(w)
}

// members asks each master what it is.
func (h routes) members(ctx context.Context, own *wire.Role) []member {
	ctx, cancel := context.WithTimeout(ctx, memberTimeout)
	defer cancel()
	members := make([]member, len(own.Members))
	var asking sync.WaitGroup
	for i, m := range own.Members {
		asking.Go(func() {
			role, self := own, m.Id == own.Member
			if !self {
				role, _, _ = masterlink.AskRole(ctx, m.Address, h.Dialer())
			}
			name := masterlink.RoleName(m, role)
			members[i] = member{Address: m.Address, Self: self, Term: role.GetTerm(), Index: role.GetLastIndex(),
				Role: name, Well: name == masterlink.RoleLeader || name == masterlink.RoleStandby}
		})
	}
	asking.Wait()
	return members
}

// find looks a key up for the page. It grants no value lease, so that looking changes nothing.
func (h routes) find(tenant, key string, f *service.Figures) *found {
	descriptions, err := h.Describe(tenant, []string{key}, false)
	switch {
	case errors.Is(err, service.ErrNotLeader):
		return &found{Problem: "Only the leader looks keys up."}
	case err != nil:
		return &found{Problem: err.Error()}
	case descriptions[0].Status == wire.Status_STATUS_NOT_READY:
		return &found{Problem: "The value is being written."}
	case descriptions[0].Status != wire.Status_STATUS_OK:
		return &found{Problem: "No such key."}
	}
	names := namesByID(f.Stats)
	o := &descriptions[0].Object
	value := &found{Size: o.Size(), Group: string(o.Group), Disk: names[o.OnDisk.Disk], WantedCount: o.Wanted}
	for _, replica := range o.Replicas {
		for _, e := range replica.Extents {
			if !slices.Contains(value.Memory, names[e.Segment]) {
				value.Memory = append(value.Memory, names[e.Segment])
			}
		}
	}
	if left := time.Until(time.UnixMilli(int64(o.SoftPinEnd))); o.HardPin {
		value.Pin = "hard"
	} else if left > 0 {
		value.Pin = "soft, for another " + left.Round(time.Second).String()
	}
	return value
}

// number writes an integer with commas between its thousands.
func number(n any) string {
	digits := fmt.Sprint(n)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func decimal(x float64) string { return strconv.FormatFloat(x, 'f', 1, 64) }
