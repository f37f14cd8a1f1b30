package web

import (
	"context"
	"net/http"
	"time"

	"github.com/mooncake/mooncake/internal/httpserve"
	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/wire"
)

// askTimeout is how long /leader waits for the other members.
const askTimeout = 2 * time.Second

func (h routes) haRole() (role, haState string) {
	switch own := h.Role(); {
	case own.Serving:
		return "leader", "serving"
	case own.Following:
		return "standby", "following"
	}
	return "standby", "waiting"
}

func (h routes) health(unlessReady int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		code, ready := unlessReady, h.Ready(r.Context())
		if ready {
			code = http.StatusOK
		}
		role, haState := h.haRole()
		reply := fields{"status": "ok", "role": role, "ha_state": haState, "service_ready": ready}
		if h.Role().Stalled() {
			reply["reason"] = "the disk of the data folder hangs or is very slow"
		}
		httpserve.JSON(w, code, reply)
	}
}

func (h routes) role(w http.ResponseWriter, _ *http.Request) {
	role, _ := h.haRole()
	httpserve.Text(w, http.StatusOK, role)
}

func (h routes) haStatus(w http.ResponseWriter, _ *http.Request) {
	_, haState := h.haRole()
	httpserve.Text(w, http.StatusOK, haState)
}

func (h routes) leader(w http.ResponseWriter, r *http.Request) {
	reply := fields{"present": false, "leader_address": nil, "view_version": nil}
	if address, term := h.findLeader(r.Context()); address != "" {
		reply = fields{"present": true, "leader_address": address, "view_version": term}
	}
	httpserve.JSON(w, http.StatusOK, reply)
}

// findLeader asks the members which of them serves. The address is empty if none does, and for a lone master,
// whose address is not in the log.
func (h routes) findLeader(ctx context.Context) (address string, term uint64) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	type answer struct {
		*wire.Role
		address string
	}
	own := h.Role()
	answers := make(chan answer, len(own.Members))
	for _, m := range own.Members {
		go func() {
			role := own
			if m.Id != own.Member {
				role, _, _ = masterlink.AskRole(ctx, m.Address, h.Dialer())
			}
			answers <- answer{role, m.Address}
		}()
	}
	for range own.Members {
		if a := <-answers; a.GetServing() && a.Term >= own.Term {
			return a.address, a.Term
		}
	}
	return "", 0
}
