package rdma

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/verbs"
	"github.com/mooncake/mooncake/internal/verbs/verbstest"
	"github.com/mooncake/mooncake/transport"
)

// stateOf has the GIDs "v1 ADDRESS", "v2 ADDRESS" or "ib ADDRESS", in that order.
func stateOf(name string, only *int, gids ...string) *portState {
	var table []verbs.GID
	for i, gid := range gids {
		kind, value, _ := strings.Cut(gid, " ")
		table = append(table, verbs.GID{Index: i, Value: netip.MustParseAddr(value),
			Type: map[string]verbs.GIDType{"ib": verbs.InfiniBand, "v1": verbs.RoCEv1, "v2": verbs.RoCEv2}[kind]})
	}
	return &portState{Name: name, Addresses: addressesOf(table, only)}
}

func TestChoiceOfGID(t *testing.T) {
	both := []string{"v1 fe80::1", "v2 fe80::1", "v1 ::ffff:192.0.2.1", "v2 ::ffff:169.254.0.1", "v2 2001:db8::1", "v2 ::ffff:192.0.2.1"}
	for _, c := range []struct {
		theirs []string
		only   *int
		want   []int
	}{
		{both, nil, []int{5, 4, 3, 1}},
		{[]string{"v2 fe80::2", "v2 2001:db8::2"}, nil, []int{4, 1}},
		{[]string{"v1 fe80::2", "v2 fe80::2"}, nil, []int{1}},
		{[]string{"v1 fe80::2"}, nil, []int{0, 2}},
		{both, new(1), []int{1}},
		{[]string{"ib fe80::2"}, nil, nil},
	} {
		var got []int
		for _, r := range routes(stateOf("a", c.only, both...), stateOf("b", nil, c.theirs...)) {
			got = append(got, r.our.index)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("towards %v: got the GIDs %v, want %v", c.theirs, got, c.want)
		}
	}
}

func TestInfiniBandRoutesByLIDWithinASubnet(t *testing.T) {
	at := func(gid string) end { return end{GID: netip.MustParseAddr(gid), LID: 7} }
	near := new(offer).path(&Settings{}, address{Kind: infiniBand}, at("fe80::1"), at("fe80::2"), time.Second)
	far := new(offer).path(&Settings{}, address{Kind: infiniBand}, at("fe80::1"), at("fe80:0:0:1::2"), time.Second)
	roce := new(offer).path(&Settings{TrafficClass: 106}, address{Kind: linkLocalIPv6}, at("fe80::1"), at("fe80::2"), time.Second)
	if near.Global || near.RemoteLID != 7 || !far.Global || !roce.Global || roce.TrafficClass != 106 {
		t.Fatalf("got %+v, %+v and %+v", near, far, roce)
	}
}

func TestPairing(t *testing.T) {
	// A capital letter is a port that is down.
	ports := func(names string) (states []*portState) {
		for _, name := range strings.Split(names, "") {
			if lower := strings.ToLower(name); name == lower {
				states = append(states, stateOf(name, nil, "v2 2001:db8::1"))
			} else {
				states = append(states, stateOf(lower, nil))
			}
		}
		return states
	}
	for _, c := range []struct{ ours, theirs, barred, want string }{
		{"abc", "cab", "", "aa bb cc"},
		{"ab", "xy", "", "ax by"},
		{"a", "xyz", "", "ax ay az"},
		{"Abc", "abc", "", "bb cc ba"},
		{"Ab", "aB", "", "ba"},
		{"ab", "ab", "aa", "bb ab ba"},
		{"A", "a", "", ""},
	} {
		name := func(p pair) string { return strings.ToLower(c.ours[p.ours:][:1] + c.theirs[p.theirs:][:1]) }
		var got []string
		for _, p := range pairUp(ports(c.ours), ports(c.theirs), func(p pair) bool { return name(p) != c.barred }) {
			got = append(got, name(p))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestTriesBackOffAndAreForgiven(t *testing.T) {
	var s setbacks
	now := time.Now()
	var waits []time.Duration
	for range 8 {
		s.note(pair{}, now)
		failed := now
		for !s.allows(pair{}, now) {
			now = now.Add(firstBackoff)
		}
		waits = append(waits, now.Sub(failed))
	}
	if got := fmt.Sprint(waits); got != "[0s 250ms 500ms 1s 2s 4s 8s 8s]" {
		t.Errorf("the waits were %s", got)
	}
	now = now.Add(time.Hour)
	if s.note(pair{}, now); !s.allows(pair{}, now) {
		t.Error("old failures still count")
	}
}

func TestTheNearestNICsAreUsed(t *testing.T) {
	const root0, root1 = "/sys/devices/pci0000:00/0000:00:01.0/", "/sys/devices/pci0000:80/0000:80:01.0/"
	c, f := &connection{}, &Fabric{}
	for i, place := range []Place{{0, root0 + "0000:01:00.0/0000:02:00.0"}, {0, root0 + "0000:05:00.0/0000:06:00.0"}, {1, root1 + "0000:81:00.0"}} {
		p := &port{place: place, device: new(verbstest.Switch).NewNIC(fmt.Sprint("nic", i))}
		f.ports = append(f.ports, p)
		p.state.Store(stateOf("", nil, "v2 2001:db8::1"))
		c.channels = append(c.channels, &channel{pair: pair{ours: i}, port: p})
	}
	picked := func(memory Place, names ...string) (ports []int) {
		channels, _ := c.pick(preference{ports: f.rank(memory, names...)}, make([]*channel, 0, 3))
		for _, ch := range channels {
			ch.busy, ports = false, append(ports, ch.pair.ours)
		}
		return slices.Sorted(slices.Values(ports))
	}
	got := fmt.Sprint(picked(Place{Node: -1}), picked(Place{Node: 0}), picked(Place{Node: 1}), picked(Place{0, root0 + "0000:05:00.0/0000:07:00.0"}))
	c.channels[2].port.state.Store(stateOf("", nil))
	if got += fmt.Sprint(picked(Place{Node: 1})); got != "[0 1 2] [0 1] [2] [1][0 1]" {
		t.Fatalf("picked %s", got)
	}

	// The file comes before the layout. The third NIC is still down.
	f.topology = topology{"cuda:0": {{"nic1"}, {"nic0"}}, "cuda:1": {{"nic2"}, {"nic0"}}, "cpu:0": {{"nic2"}, {}}}
	near := Place{0, root0 + "0000:01:00.0/0000:03:00.0"}
	if got = fmt.Sprint(picked(near, "cuda:0"), picked(Place{}, "cuda:1"), picked(Place{}, "cpu:0"), picked(near, "cuda:2")); got != "[1] [0] [0 1] [0]" {
		t.Fatalf("with a topology it picked %s", got)
	}
}

func TestSettingsChooseDevices(t *testing.T) {
	for _, c := range []struct{ wanted, env, want string }{
		{"", "", "[a b c]"},
		{"auto-discovery", "MC_MS_FILTERS=c,a", "[a c]"},
		{"b a b", "MC_MS_FILTERS=c", "[a b]"},
		{"b", "MC_MS_AUTO_DISC=1", "[a b c]"},
		{"", "MC_MS_AUTO_DISC=0", "no RDMA device is left"},
		{"d", "", `no RDMA device "d"; this host has a, b, c`},
		{"", "MC_TE_FILTERS=b", "[b]"},
		{"", "MC_TE_FILTERS=a,b MC_MS_FILTERS=b,c", "[b]"},
		{"", "MC_TE_FILTERS=a MC_MS_FILTERS=b", "no device in common"},
		{"", "MC_IB_SL=16", "MC_IB_SL"},
		{"", "MC_PKEY_INDEX=-1", "MC_PKEY_INDEX"},
		{"", "MC_IB_PCI_RELAXED_ORDERING=3", "MC_IB_PCI_RELAXED_ORDERING"},
		{"", "MC_MTU=1500", "MC_MTU"},
		{"", "MC_MAX_MR_SIZE=100", "MC_MAX_MR_SIZE"},
		{"", "MC_GID_INDEX=first", "MC_GID_INDEX"},
	} {
		settings, err := settingsFrom(c.env)
		names, _, chooseErr := choose([]string{"a", "b", "c"}, strings.Fields(c.wanted), &settings, nil)
		if got := fmt.Sprint(names, err, settings.Check(), chooseErr); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func settingsFrom(env string) (settings Settings, err error) {
	values := map[string]string{}
	for entry := range strings.FieldsSeq(env) {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	err = settings.ReadEnv(func(name string) (string, bool) { return values[name], true })
	return settings, err
}

func TestMooncakesFabricSettingsAreRead(t *testing.T) {
	for env, want := range map[string]Settings{
		"NCCL_IB_GID_INDEX=3":                {ncclGID: new(3)},
		"NCCL_IB_GID_INDEX=3 MC_GID_INDEX=0": {GIDIndex: new(0), ncclGID: new(3)},
		"NCCL_IB_GID_INDEX=-1":               {},
		"MC_IB_SL=5 MC_PKEY_INDEX=1":         {ServiceLevel: 5, PartitionKeyIndex: 1},
		"MC_IB_PCI_RELAXED_ORDERING=0":       {StrictOrdering: true},
		"MC_IB_PCI_RELAXED_ORDERING=2":       {},
		"MC_CUSTOM_TOPO_JSON=/a.json":        {TopologyFile: "/a.json"},
	} {
		if got, err := settingsFrom(env); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", env, got, err)
		}
	}
}

func TestTheTopologyFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "topology.json")
	for text, want := range map[string]string{
		`{"cpu:0": [["a"], ["c"]], "cuda:0": [["c"], []]}`: "[a c]",
		"\ufeff{\r\n\"cpu:1\": [[], [\"b\"]]\r\n}\r\n":     "[b]",
		`{"cpu:0": [["x"], []]}`:                           "no RDMA device is left",
		`{"gpu0": [["a"], []]}`:                            `"gpu0" is not a location`,
		`{"cpu:0": [["a"]]}`:                               "two lists",
		`{"cpu:0": ["a", "b"]}`:                            "write it as",
		`{}`:                                               "names no device",
		``:                                                 "MC_CUSTOM_TOPO_JSON",
	} {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		var names []string
		layout, err := readTopology(path)
		if err == nil {
			names, _, err = choose([]string{"a", "b", "c"}, nil, &Settings{}, layout)
		}
		if got := fmt.Sprint(names, err); !strings.Contains(got, want) {
			t.Errorf("%q gave %s", text, got)
		}
	}
}

func TestNCCLsGIDIsUsedWhereItExists(t *testing.T) {
	gids := []verbs.GID{{Index: 0}, {Index: 3}}
	nccl, both := Settings{ncclGID: new(3)}, Settings{ncclGID: new(3), GIDIndex: new(0)}
	if *nccl.gidIndex(gids) != 3 || nccl.gidIndex(gids[:1]) != nil || *both.gidIndex(gids) != 0 {
		t.Fatal("the wrong GID is chosen")
	}
}

func TestTheHoldersNICsNearTheBytesArePreferred(t *testing.T) {
	c := &connection{}
	for i := range 4 {
		p := &port{}
		p.state.Store(stateOf("", nil, "v2 2001:db8::1"))
		c.channels = append(c.channels, &channel{pair: pair{i, i}, port: p, remoteNode: new(i / 2)})
	}
	remote := map[transport.RegionID]regions{0: {{Length: 100, Node: new(0)}, {Start: 100, Length: 100, Node: new(1)}, {Start: 200, Length: 100}}}
	picked := func(ours ranking, offsets ...uint64) (ports []int) {
		var ranges []transport.Range
		for _, offset := range offsets {
			ranges = append(ranges, transport.Range{Offset: offset})
		}
		channels, _ := c.pick(preference{ours, commonNode(remote, ranges)}, make([]*channel, 0, 4))
		for _, ch := range channels {
			ch.busy, ports = false, append(ports, ch.pair.ours)
		}
		return slices.Sorted(slices.Values(ports))
	}
	got := fmt.Sprint(picked(nil, 0, 99), picked(nil, 150), picked(nil, 0, 150), picked(nil, 250), picked(ranking{1, 0, 0, 0}, 150))
	if got != "[0 1] [2 3] [0 1 2 3] [0 1 2 3] [0]" {
		t.Fatalf("picked %s", got)
	}
}
