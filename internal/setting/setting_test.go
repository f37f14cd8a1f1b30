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
		"1.5g": 3 << 29, ".5K": 512, "2.T": 2 << 40, "010k": 10 << 10, "9007199254740993": 1<<53 + 1,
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
	for text, want := range map[string]time.Duration{"250": 250 * time.Millisecond, "1.5 S": 1500 * time.Millisecond, "2h": 2 * time.Hour} {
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
