package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

const get, post = http.MethodGet, http.MethodPost

func TestKeyRoutes(t *testing.T) {
	t.Parallel()
	m := proctest.StartMaster(t, "--default_kv_lease_ttl=1h")
	checkPage(t, get, m.URL+"/get_all_keys", "", 200, new(""))
	h := proctest.StartHolder(t, m.Addr, 4*mib)
	keys := numberedKeys("many", 5000)
	putAll(t, connect(t, m, engine.PathSharedMemory), append(keys, "a", "b", "two\nlines"), 5, client.PutOptions{})
	putAll(t, storetest.Client(t, client.Config{Tenant: "blue"}, m.Addr), []string{"<b>"}, 7, client.PutOptions{})

	_, body, err := proctest.Fetch(get, m.URL+"/get_all_keys", "")
	must(t, err)
	want := slices.Sorted(slices.Values(append(keys, "a", "b", `"two\nlines"`)))
	if got := slices.Sorted(strings.FieldsSeq(body)); !slices.Equal(got, want) {
		t.Errorf("/get_all_keys lists %d keys, which are not the %d that were put", len(got), len(want))
	}
	checkPage(t, get, m.URL+"/get_all_keys?tenant_id=blue", "", 200, new("<b>\n"))
	checkPage(t, get, m.URL+"/get_all_keys?prefix=a", "", 200, new("a\n"))

	replica := `"size_":5,"transport_endpoint_":"` + h.Name + `"}]`
	checkReply(t, get, m.URL+"/query_key?key=a", "", 200, replica+`,"success":true`)
	checkReply(t, get, m.URL+"/query_key?key=%3Cb%3E", "", 404, `"error_code":-704,"error_message":"OBJECT_NOT_FOUND","success":false`)
	checkReply(t, get, m.URL+"/query_key", "", 400, `"error_code":-600`)
	checkReply(t, get, m.URL+"/batch_query_keys?keys=b,z", "", 200, replica+`},"z":{"error":"OBJECT_NOT_FOUND","ok":false`)
	checkReply(t, get, m.URL+"/batch_query_keys?keys="+strings.Join(keys, ","), "", 200, `"many-4999":{"error":null,"ok":true`)
	checkReply(t, get, m.URL+"/batch_query_keys", "", 400, "?keys=a,b")

	checkReply(t, get, m.URL+"/api/v1/remove_all", "", 405, "")
	checkReply(t, post, m.URL+"/api/v1/remove_all?force=perhaps", "", 400, "force: ")
	// Only /query_key has leased its key.
	checkReply(t, post, m.URL+"/api/v1/remove_all", "", 200, `"removed_count":5002,`)
	checkReply(t, post, m.URL+"/api/v1/remove_all?force=true&tenant_id=default", "", 200, `"removed_count":1,`)
	checkReply(t, post, m.URL+"/api/v1/remove_all?tenant_id=blue", "", 200, `"removed_count":1,`)
}

func TestSegmentAndDrainRoutes(t *testing.T) {
	t.Parallel()
	m := proctest.StartMaster(t)
	checkReply(t, get, m.URL+"/role", "", 200, "leader")
	checkReply(t, get, m.URL+"/leader", "", 200, `"present":false`)
	checkReply(t, get, m.URL+"/get_segments_detail", "", 200, `{"segments":[],"total_segments":0}`)
	leaving, staying := proctest.StartHolder(t, m.Addr, 4*mib), proctest.StartHolder(t, m.Addr, 8*mib)
	checkPage(t, get, m.URL+"/query_segment?segment="+staying.Name, "", 200, new(staying.Name+"\nUsed(bytes): 0\nCapacity(bytes) : 8388608\n"))
	checkReply(t, get, m.URL+"/query_segment?segment=z", "", 500, "not mounted")
	checkReply(t, get, m.URL+"/get_segments_detail", "", 200, `"segment_name":"`+leaving.Name+`","size_bytes":4194304`)
	c := connect(t, m, engine.PathSharedMemory)
	keys := putOn(t, c, leaving.Name)

	jobs, status := m.URL+"/api/v1/drain_jobs", m.URL+"/api/v1/segments/status?segment="
	checkReply(t, post, jobs, "{}", 400, "names no segment")
	checkReply(t, post, jobs, `{"segments": ["`+staying.Name+`", "z"]}`, 404, "SEGMENT_NOT_FOUND")
	checkReply(t, post, jobs, `{"segments": ["`+staying.Name+`"], "target_segments": ["z"]}`, 400, "target_segments")
	checkReply(t, get, status+staying.Name, "", 200, `"status_name":"OK"`)

	_, body, err := proctest.Fetch(post, jobs, `{"segments": ["`+leaving.Name+`"]}`)
	must(t, err)
	var job struct {
		ID string `json:"job_id"`
	}
	must(t, json.Unmarshal([]byte(body), &job))
	m.Await("ends the drain", func() error { return replyHas(jobs+"/query?job_id="+job.ID, "SUCCEEDED") })
	checkReply(t, get, jobs+"/query?job_id="+job.ID, "", 200, fmt.Sprintf(`"succeeded_units":%d`, len(keys)))
	checkReply(t, get, jobs+"/query?job_id=9"+job.ID, "", 404, "JOB_NOT_FOUND")
	checkReply(t, get, status+leaving.Name, "", 200, `"status":3,"status_name":"DRAINED"`)
	checkReply(t, get, status+"z", "", 404, "SEGMENT_NOT_FOUND")
	checkReply(t, get, m.URL+"/metrics", "", 200, "\nmaster_total_capacity_bytes 8388608\n")
	checkSegments(t, m, staying.Name)
	checkAll(t, c, keys, placedSize)
}

func replyHas(url, want string) error {
	_, body, err := proctest.Fetch(get, url, "")
	if err == nil && !strings.Contains(body, want) {
		err = fmt.Errorf("%s gave %s", url, body)
	}
	return err
}

func TestAStandbySendsScriptsToTheLeader(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	// Under load the leadership may move between the questions.
	proctest.Eventually(t, "a standby names the leader", func() error {
		i := slices.IndexFunc(g, func(m *groupMember) bool { return m.role(t).Serving })
		if i < 0 {
			return errors.New("no member serves")
		}
		standby := g[(i+1)%len(g)].URL
		return errors.Join(replyHas(standby+"/role", "standby"),
			replyHas(standby+"/leader", `"leader_address":"`+g[i:i+1].addresses()+`"`),
			replyHas(standby+"/get_all_keys", `"error_code":-1010`),
			replyHas(standby+"/query_key?key=a", `"error_code":-1010`))
	})
}
