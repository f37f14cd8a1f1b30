package setting

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "4096": 4096, "12b": 12, "4gb": 4 << 30, "4 GB": 4 << 30, " 4GiB\r": 4 << 30, "4Gi": 4 << 30,
		"1.5g": 3 << 29, ".5K": 512, "2.T": 2 << 40, "010k": 10 << 10, "4e9": 4e9, "4\u00a0GB": 4 << 30, "1.5E+03": 1500, "9007199254740993": 1<<53 + 1,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "50%", "4 gigs", "1,5g", "0x10", "4ib", "9999999T"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %d", text, got)
		}
	}
	if got := FormatSize(3 << 29); got != "1.5 GiB" {
		t.Errorf("FormatSize gave %q", got)
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"250": 250 * time.Millisecond, "1.5 S": 1500 * time.Millisecond, "2h": 2 * time.Hour,
		"30 min": 30 * time.Minute, "1 hour 2 Seconds": time.Hour + 2*time.Second} {
		if got, err := ParseDuration(text, time.Millisecond); got != want || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "-1s", "nan", "inf", "1e30", "soon"} {
		if got, err := ParseDuration(text, time.Second); err == nil {
			t.Errorf("ParseDuration(%q) = %v", text, got)
		}
	}
}

func TestParseList(t *testing.T) {
	if got := ParseList(" a:1, [::1]:2;c ,"); !slices.Equal(got, []string{"a:1", "[::1]:2", "c"}) {
		t.Errorf("got %q", got)
	}
}

func TestFromEnvKeepsTheDefaultAndNamesABadVariable(t *testing.T) {
	env := func(name string) (string, bool) { return map[string]string{"OFF": "False", "BAD": "maybe"}[name], true }
	on := true
	if err := FromEnv(env, "EMPTY", ParseBool, &on); err != nil || !on {
		t.Errorf("an empty variable gave %v, %v", on, err)
	}
	if err := FromEnv(env, "OFF", ParseBool, &on); err != nil || on {
		t.Errorf("False gave %v, %v", on, err)
	}
	if err := FromEnv(env, "BAD", ParseBool, &on); err == nil || !strings.Contains(err.Error(), "BAD") {
		t.Errorf("a bad variable gave %v", err)
	}
}

func TestPortsRatiosAndAddresses(t *testing.T) {
	for text, want := range map[string]float64{"0.9": 0.9, "90 %\r": 0.9, "1": 1, "5e-2": 0.05, "90": -1, "-0.1": -1, "nan": -1, "0,9": -1} {
		if got, err := ParseRatio(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("ParseRatio(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]int{"080\r": 80, "80.0": 80, "80.5": -1, "65535": 65535, "65536": -1, "-1": -1, "http": -1} {
		if got, err := ParsePort(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("ParsePort(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for host, want := range map[string]string{"::1": "[::1]:1", "[::1]": "[::1]:1", "a": "a:1"} {
		if got := Address(host, 1); got != want {
			t.Errorf("Address(%q) = %q", host, got)
		}
	}
}

func TestSuggest(t *testing.T) {
	known := []string{"port", "rpc_port", "global_segment_size", "default_kv_lease_ttl"}
	for name, want := range map[string]string{"rpc_prot": "rpc_port", "Global-Segment-Size": "global_segment_size",
		"globalSegmentSize": "global_segment_size", "lease_ttl": "default_kv_lease_ttl", "colour": "", "": ""} {
		if got := Suggest(name, known); got != want {
			t.Errorf("Suggest(%q) = %q, want %q", name, got, want)
		}
	}
}
