package compat

import (
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/cmd/internal/holder/holderconf"
)

func TestEachWayOfSetupTakesTheSettingsOfItsScopes(t *testing.T) {
	host := Host{Env: func(string) (string, bool) { return "", false }}
	for way, scopes := range map[Way][]holderconf.Scope{
		Joining:   {holderconf.Pool, holderconf.Own},
		Embedding: {holderconf.Own},
		Beside:    nil,
	} {
		for _, row := range new(holderconf.Options).Table() {
			// The error does not matter: it is about the settings that are left out.
			got, _ := parseSettings(way, []string{row.Name, "1"}, host)
			if taken := len(got.ignored) == 0; taken != slices.Contains(scopes, row.Scope) {
				t.Errorf("way %d with %s ignored %q", way, row.Name, got.ignored)
			}
		}
	}
}

func TestAnAliasOutranksItsNameAndAnEmptyValueIsAbsent(t *testing.T) {
	pairs := strings.Split("local_hostname,h,master_server_addr,a:1,master_server_address,b:1,"+
		"rdma_devices, ,device_name,x y,global_segment_size,", ",")
	got, err := parseSettings(Joining, pairs, Host{Env: func(string) (string, bool) { return "", false }})
	if err != nil || !slices.Equal(got.Masters, []string{"a:1"}) || !slices.Equal(got.Engine.Devices, []string{"x", "y"}) ||
		got.SegmentSize != 16<<20 {
		t.Errorf("got masters %q, devices %q, size %d and error %v", got.Masters, got.Engine.Devices, got.SegmentSize, err)
	}
}
