package trace

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"log/slog"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/eviction"
)

func read(t *testing.T, text string) *Trace {
	t.Helper()
	trace, err := Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

func TestReadTakesTheUsualSpellings(t *testing.T) {
	want := &Trace{Requests: [][]uint64{{0, 1}, {}, {0, 2, 1}}, Blocks: 5, Distinct: 3, Reusable: 1}
	for _, text := range []string{
		`{"timestamp": 0, "hash_ids": [7, 8]}` + "\n" + `{"hash_ids": []}` + "\n" + `{"hash_ids": [7, 9, 8]}`,
		"\ufeff" + `{"hash_ids": ["a1", "b2"]}` + "\r\n\r\n" + `{"hash_ids":[]}` + "\r\n" + `{"hash_ids": ["a1", "c3", "b2"]}` + "\r\n",
		// These ids are the same as floating-point numbers.
		`{"hash_ids": [-1, 18446744073709551615]}` + "\n" + `{"hash_ids": []}` + "\n" + `{"hash_ids": ["-1", 18446744073709551614, 18446744073709551615]}`,
	} {
		if got := read(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v", text, got)
		}
	}
}

func TestReadSaysWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    "names no blocks",
		`{"hash_ids": []}`:                    "names no blocks",
		`{"hash_ids": [1]}` + "\n\n" + `{"ha`: `line 3: "{\"ha" is not JSON`,
		"time,ids\n0,1":                       "line 1: \"time,ids\" is not JSON",
		`[{"hash_ids": [1]}]`:                 "has no list named hash_ids",
		`{"ids": [1]}`:                        "has no list named hash_ids",
		`{"hash_ids": "1 2"}`:                 "has no list named hash_ids",
		`{"hash_ids": [1.8e19]}`:              "1.8e19 in hash_ids is not the id of a block",
		`{"hash_ids": [null]}`:                "null in hash_ids is not the id of a block",
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

// chats makes a trace in which conversations grow by turns behind a shared
// prompt, among long documents that are asked about once.
func chats(t *testing.T, requests int) *Trace {
	r, next := rand.New(rand.NewPCG(1, 1)), 0
	grow := func(blocks []int, n int) []int {
		for blocks = slices.Clone(blocks); n > 0; n-- {
			next++
			blocks = append(blocks, next)
		}
		return blocks
	}
	var text bytes.Buffer
	open := make([][]int, 60)
	for range requests {
		blocks := grow([]int{0}, 10+r.IntN(20))
		if r.IntN(3) > 0 {
			chat := &open[r.IntN(len(open))]
			if *chat == nil || r.IntN(5) == 0 {
				*chat = []int{0}
			}
			*chat = grow(*chat, 1+r.IntN(3))
			blocks = grow(*chat, 1)
		}
		if err := json.NewEncoder(&text).Encode(map[string]any{"hash_ids": blocks}); err != nil {
			t.Fatal(err)
		}
	}
	return read(t, text.String())
}

func run(t *testing.T, trace *Trace, config Config) *Report {
	t.Helper()
	config.Policies, config.BlockSize, config.Threads = []string{eviction.LRU, eviction.Learned}, 4096, 1
	config.Progress, config.Logger = func(int, int, string) {}, slog.New(slog.DiscardHandler)
	report, err := trace.Run(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// Without leases, which depend on timing, the live store differs only by its stashes.
func TestTheStoreDoesAsTheSimulationSays(t *testing.T) {
	trace := chats(t, 800)
	simulated, live := run(t, trace, Config{Pools: []int64{600}}), run(t, trace, Config{Pools: []int64{600}, Live: true})
	t.Logf("simulated %+v, live %+v", simulated.Points, live.Points)
	if learned, lru := live.Points[0], live.Points[1]; learned.HitRatio < 1.2*lru.HitRatio {
		t.Errorf("the store gave %+v and %+v", learned, lru)
	}
	for i, point := range live.Points {
		if want := simulated.Points[i]; math.Abs(point.HitRatio-want.HitRatio) > 0.03 || point.Refused > 0 {
			t.Errorf("the store gave %+v and the simulation %+v", point, want)
		}
	}
}

func TestReportsShowEveryPoint(t *testing.T) {
	report := run(t, read(t, strings.Repeat(`{"hash_ids": [1, 2, 3, 4]}`+"\n", 2)), Config{})
	var text, picture bytes.Buffer
	if err := report.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	const table = "blocks size learned lru 1 4 KiB 0.125 0.125 2 8 KiB 0.250 0.250 5 20 KiB 0.500 0.500 A pool that never evicts reaches 0.500."
	if !strings.Contains(strings.Join(strings.Fields(text.String()), " "), table) {
		t.Errorf("the report is\n%s", &text)
	}

	if err := report.WriteSVG(&picture, "<a>&\x01\xff"); err != nil {
		t.Fatal(err)
	}
	var svg struct {
		Points []string `xml:"circle>title"`
	}
	if err := xml.Unmarshal(picture.Bytes(), &svg); err != nil || len(svg.Points) != 6 || svg.Points[5] != "0.500" {
		t.Errorf("the plot has the points %q (%v)", svg.Points, err)
	}
}
