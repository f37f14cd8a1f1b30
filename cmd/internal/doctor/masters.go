package doctor

import (
	"context"

	"github.com/mooncake/mooncake/internal/masterlink"
	"github.com/mooncake/mooncake/internal/socket"
)

func (d *doctor) link() *masterlink.Caller {
	return masterlink.New(d.Client.Masters, d.Client.Timeout, socket.Dialer{Security: d.Client.Engine.Security})
}

var roleCures = map[string]string{
	masterlink.RoleUnreachable: "start it, or let this host reach that address; if it is gone for good, run mooncakectl members --remove",
	masterlink.RoleJoining:     "wait for it to catch up; if it does not, read its log",
	masterlink.RoleStalled:     "repair the disk of its --data_dir, or take other load off it",
	masterlink.RoleCutOff:      "let the masters reach each other at the addresses in --peers",
}

// checkMasters reports whether there is a leader.
func (d *doctor) checkMasters(ctx context.Context, link *masterlink.Caller) bool {
	members, err := link.Members(ctx)
	if err != nil {
		d.on("master", "").fail("give the master's address in --master_server_address, and this shell the token and TLS settings of its "+
			"clients; --local checks this host alone", "%v", err)
		return false
	}
	for _, m := range members {
		if t, cure := d.on("master", m.Address), roleCures[m.Role]; cure != "" {
			t.warn(cure, "%s", m.Role)
		} else {
			t.ok("%s", m.Role)
		}
	}
	if len(members)%2 == 0 {
		d.on("master", "").warn("add a member, or remove one", "a group of %d survives no more losses than one of %d", len(members), len(members)-1)
	}
	return true
}
